"""An OpenAI-compatible server on loopback that plays a script, and fixtures that run `aifuzz llm` against it."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from pytest_aifuzz import cli
from pytest_aifuzz.programs.tvm_process import tvm_process
from pytest_aifuzz.remote.helper import HelperProcess

SILENCE = object()


class Reply(NamedTuple):
    status: int
    body: object
    headers: tuple = (("Retry-After", "0.01"),)


def completion(content, finish="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish}
    return Reply(200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


def error(status, message="no"):
    return Reply(status, {"error": {"message": message}})


def store(value):
    """Answers a question for a seed of an elementwise operator. {} stands for the indices, and $ for what is asked."""

    def answer(request):
        asked = [m["content"] for m in request["messages"] if "Compute Y[" in m["content"]][-1]
        indices, _, formula = asked.partition("Compute Y[")[2].partition("] of: ")
        right = formula.replace("A", "A[{}]").replace("nn.relu(", "max(0.0, ")
        text = value.replace("$", right).replace("{}", indices)
        return json.dumps({"stores": [{"to": f"Y[{indices}]", "reduce": "none", "value": text}]})

    return answer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.heads.append((self.path, {k.lower(): v for k, v in self.headers.items()}))
        reply = server.script.pop(0) if server.script else error(418, "the script has ended")
        reply = reply(request) if callable(reply) else reply
        if reply is SILENCE:
            server.waiting.set()
            server.ended.wait()
            return
        if not isinstance(reply, Reply):
            reply = completion(reply if isinstance(reply, str) else json.dumps(reply))
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for header in (*reply.headers, ("Content-Type", "application/json"), ("Content-Length", len(data))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    daemon_threads = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.heads = [], [], []
        self.waiting, self.ended = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def prompt(self, number=-1):
        return "\n".join(message["content"] for message in self.requests[number]["messages"])

    def question(self, number=-1):
        return self.requests[number]["messages"][-1]["content"]


@pytest.fixture
def server():
    with Server() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.ended.set()
        server.shutdown()
        thread.join()


@pytest.fixture(scope="module")
def one_child():
    """All commands of a module share the process that has imported TVM."""
    shared, call = tvm_process(), HelperProcess.call

    def call_shared(helper, *arguments):
        return call(shared if helper.name == shared.name else helper, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HelperProcess, "call", call_shared)
        yield
    shared.close()


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def llm(server, one_child, tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`, after adding its replies to the server's script."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "AIFUZZ_LLM_KEY"]:
        monkeypatch.delenv(name)

    def llm(line, *replies, model="mock"):
        server.script += replies
        step, *arguments = line.split()
        status = cli.main(["llm", step, *["--url", server.url, "--model", model] * bool(model), *arguments])
        return Run(status, *capsys.readouterr())

    return llm
