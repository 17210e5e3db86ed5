"""Runs `python -m MODULE` as a fork of an interpreter that has the slow imports behind it.

The tests start hundreds of processes, and importing would be half of their time. As a script, this file is that interpreter.
"""

import gc
import importlib.util
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile

#: In the order of their cost. Each interpreter also has the modules of those before it.
IMPORTS = {
    "plain": [
        "pytest",
        "xdist.plugin",
        "pytest_aifuzz.cli",
        "pytest_aifuzz.plugin.item",
        "pytest_aifuzz.programs.onnx.format",
        "pytest_aifuzz.stages.high.onnx.graphs",
    ],
    "tvm": ["tvm.relax.frontend.onnx"],
    "torch": [
        "torch._dynamo",
        "torch._inductor.compile_fx",
        "onnxscript",
        "torch.onnx._internal.exporter._core",
    ],
    "keras": ["keras"],
}


class Interpreter:
    def __init__(self, kind, folder):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", __file__, kind, str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )

    def run(self, module, arguments, cwd, timeout):
        """Like `subprocess.run`, with the output as text."""
        request = json.dumps([module, arguments, str(cwd), dict(os.environ)]).encode()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            socket.send_fds(self._control, [request], [out.fileno(), err.fileno()])
            pid, ended = int(self._control.recv(32)), False
            try:
                ended = select.select([self._control], [], [], timeout)[0]
            finally:
                if not ended:
                    os.kill(pid, signal.SIGKILL)
                status = int(self._control.recv(32))
            if not ended:
                raise subprocess.TimeoutExpired([module, *arguments], timeout)
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess([module, *arguments], status, out.read(), err.read())

    def close(self):
        self._control.close()
        self._process.wait()


def preload(kind):
    os.environ["KERAS_BACKEND"] = "torch"
    for name in [name for each in list(IMPORTS)[: list(IMPORTS).index(kind) + 1] for name in IMPORTS[each]]:
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    # It is too late to rewrite the assertions of pytest's plugins, and they have none that matter here.
    importlib.import_module("_pytest.assertion.rewrite").AssertionRewritingHook._warn_already_imported = (
        lambda *_: None
    )
    gc.freeze()


def next_request(control):
    """Returns only in a fork, with its output in place."""
    while True:
        request, descriptors, *_ = socket.recv_fds(control, 2**20, 2)
        if not request:
            os._exit(0)
        if not (pid := os.fork()):
            control.close()
            for descriptor, standard in zip(descriptors, (1, 2), strict=True):
                os.dup2(descriptor, standard)
        for descriptor in descriptors:
            os.close(descriptor)
        if not pid:
            return json.loads(request)
        control.send(b"%d" % pid)
        control.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    preload(sys.argv[1])
    module, sys.argv[1:], cwd, environment = next_request(socket.socket(fileno=int(sys.argv[2])))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, os.getcwd())
    runpy.run_module(module, run_name="__main__", alter_sys=True)
