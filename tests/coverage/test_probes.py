"""Probes see just the code that ran, and leave the process as it would have been."""

import json
import platform
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="needs Linux on x86-64, and gcc",
)

LIBRARY = """
int twice(int x) { return 2 * x; }
int negated(int x) { return -x; }
static int hidden(int x) { return x + 1; }
int choose(int x) { if (x > 5) return hidden(x); if (x < 0) return 0; return x; }
void trap(void) { __asm__("nop; int3"); }
"""
PRELUDE = """
import ctypes, json, os, signal, sys, threading
from pytest_aifuzz.coverage.probes import Probes

probes = Probes(["toy"], ["libtoy*.so"], False)

def new(unit):
    return probes.collect()[0].get(unit, [])

def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value
"""


@pytest.fixture
def build(tmp_path):
    def build(name="libtoy.so", *flags):
        (tmp_path / "toy.c").write_text(LIBRARY)
        subprocess.run(["gcc", "-shared", "-fPIC", "toy.c", "-o", name, *flags], cwd=tmp_path, check=True)

    return build


@pytest.fixture
def script(tmp_path):
    def script(source, status=0):
        (tmp_path / "main.py").write_text(PRELUDE + textwrap.dedent(source))
        run = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == status, run.stderr
        return [json.loads(line) for line in run.stdout.splitlines()]

    return script


def test_each_function_of_a_stripped_library_is_reported_once(build, script):
    build("libtoy.so", "-s")
    build("libtoy_plugin.so")
    build("libother.so")
    script("""
        toy, other, unit = ctypes.CDLL("./libtoy.so"), ctypes.CDLL("./libother.so"), "native:libtoy.so"
        code = ctypes.string_at(address(toy.twice), 100)
        probes.watch(["native"])
        assert other.twice(1) == 2 and probes.collect() == ({}, {}, False)
        assert toy.twice(4) == 8
        (twice,) = new(unit)
        assert toy.twice(5) == 10 and not new(unit)
        assert toy.choose(1) == 1 and new(unit) == [twice + address(toy.choose) - address(toy.twice)]

        probes.watch([])
        assert ctypes.string_at(address(toy.twice), 100) == code
        assert toy.choose(7) == 8
        probes.watch(["native"])
        assert not new(unit)

        results = []
        threads = [threading.Thread(target=lambda: results.append(toy.choose(7))) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == [8] * 8 and len(new(unit)) == 1

        if not (pid := os.fork()):
            os._exit(toy.negated(-3))
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3

        plugin = ctypes.CDLL("./libtoy_plugin.so")
        probes.collect()
        assert (plugin.negated(2), toy.negated(2)) == (-2, -2)
        assert {name: len(places) for name, places in probes.collect()[0].items()} == {
            unit: 1, "native:libtoy_plugin.so": 1
        }
    """)


@pytest.mark.parametrize("cause", ["toy.trap()", "signal.raise_signal(signal.SIGTRAP)"])
def test_a_real_trap_still_kills(build, script, cause):
    build()
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        toy = ctypes.CDLL("./libtoy.so")
        probes.watch(["native"])
        toy.twice(1)
        print(len(new("native:libtoy.so")), flush=True)
        {cause}
    """
    assert script(source, -signal.SIGTRAP) == [1]


def test_probes_give_way_and_say_why(build, script):
    build()
    (missing,) = script("""
        toy = ctypes.CDLL("./libtoy.so")
        probes.watch(["native", "gcov"])
        signal.signal(signal.SIGTRAP, lambda *_: sys.exit(9))
        _, missing, disturbed = probes.collect()
        print(json.dumps(missing))
        assert disturbed and toy.twice(2) == 4
    """)
    assert missing == {
        "native": "something else handles SIGTRAP",
        "gcov": "no library of the compiler was built with gcc --coverage",
    }


@pytest.mark.parametrize("flags", [["-s"], ["-Wl,--exclude-libs,ALL"]], ids=["stripped", "hidden"])
def test_gcov_counters_tell_branches_apart(build, script, flags):
    build("libtoy.so", "--coverage", *flags)
    (counts,) = script("""
        toy = ctypes.CDLL("./libtoy.so")
        probes.watch(["gcov"])
        counts = [len(new("gcov:libtoy.so"))]
        for x in (1, 2, -1, -2, 9, 1):
            toy.choose(x)
            counts.append(len(new("gcov:libtoy.so")))
        print(json.dumps(counts))
    """)
    assert [count > 0 for count in counts] == [False, True, False, True, False, True, False]


def test_python_lines_of_the_package_are_reported_once_and_another_tracer_is_left_alone(tmp_path, script):
    (tmp_path / "toy.py").write_text("def sign(x):\n    if x < 0:\n        return -1\n    return 1\n")
    lines, beside = script("""
        import toy
        probes.watch(["python"])
        found = []
        for x in (1, 2, -1):
            for _ in range(1000):
                toy.sign(x)
            found.append(list(probes.collect()[0].values()))
        probes.watch([])
        print(json.dumps(found))

        calls = []
        sys.settrace(lambda frame, *_: calls.append(frame.f_code.co_name))
        probes.watch(["python"])
        toy.sign(1)
        assert "sign" in calls
        print(json.dumps(probes.collect()[1]))
    """)
    assert lines == [[[2, 4]], [], [[3]]]
    assert list(beside) == (["python"] if sys.version_info < (3, 12) else [])


def test_without_packages_only_the_users_own_lines_are_reported(tmp_path, script):
    (tmp_path / "toy.py").write_text("def one():\n    return 1\n")
    (files,) = script("""
        import toy
        from pytest_aifuzz.core.units import format_duration

        probes = Probes([], [], False)
        probes.watch(["python"])
        toy.one(), format_duration(1), json.dumps([])
        print(json.dumps([os.path.basename(unit) for unit in probes.collect()[0]]))
    """)
    assert files == ["toy.py"]
