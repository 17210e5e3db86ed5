"""Development tasks. Each session makes its own environment, with the versions in constraints.txt."""

import itertools
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
LAST_RELEASE = "c68d0c9"
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
#: The tests start hundreds of processes. Collecting garbage while torch is imported, and again at exit, is
#: nearly half of what such a process costs. A .pth file is read by each, even in isolated mode.
RARE_COLLECTIONS = """
import pathlib, sysconfig
line = "import atexit, gc; gc.set_threshold(50_000); atexit.register(gc.freeze)"
pathlib.Path(sysconfig.get_path("purelib"), "rare-collections.pth").write_text(line)
"""
#: These use every dependency, and do not rest on the bugs and passes of one release of a compiler.
LOWEST_TESTS = """
project/test_requirements plugin/test_items plugin/test_faults plugin/test_incomplete plugin/distributed/test_machines
isolation/test_runners results/test_sharing results/test_merge results/test_stored_formats results/test_known_issues
reporting/test_reports triage/test_shrinking llm/test_endpoint
"""


def install(session: nox.Session, *requirements: str) -> None:
    session.env.update(NO_TELEMETRY)
    # Few of the modules are ever imported, and those are compiled then.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-compile", "--constraint", "constraints.txt", *requirements)


def environment(session: nox.Session, name: str, *requirements: str) -> Path:
    """The interpreter of a further environment."""
    folder = session.cache_dir.absolute() / name
    python = folder / "bin" / "python"
    session.run("python", "-m", "venv", str(folder))
    session.run(str(python), "-m", "pip", "install", "--no-compile", "-q", *requirements, external=True)
    return python


def git_url() -> str:
    """The address from which pip installs what is committed here."""
    return "git+" + Path.cwd().as_uri().replace("///", "//localhost/", 1)  # Old pips want a host.


def old_releases(session: nox.Session) -> Path:
    """An interpreter with older compilers, whose bugs are known to have been fixed since."""
    python = environment(session, "old-releases", "-r", "tests/old-releases.txt")
    # That OpenVINO has no switch for its telemetry.
    session.run(str(python), "-m", "pip", "uninstall", "-qy", "openvino-telemetry", external=True)
    return python


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and import-linter."""
    install(session, "--editable", ".", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests with every compiler installed. Arguments after `--` go to pytest."""
    with ThreadPoolExecutor() as pool:
        old_python = pool.submit(old_releases, session)
        install(
            session, "--editable", ".[all,opencl,llm,triton]", *nox.project.dependency_groups(PROJECT, "test")
        )
    for python in ("python", str(old_python.result())):
        session.run(python, "-c", RARE_COLLECTIONS, external=True, log=False)
    plugins = session.cache_dir.absolute() / "other-plugins"
    group = nox.project.dependency_groups(PROJECT, "other-plugins")
    install(session, "--no-deps", "--upgrade", f"--target={plugins}", *group)
    arguments = session.posargs or ["-n", "auto", "--dist", "worksteal"]
    places = [f"--old-python={old_python.result()}", f"--other-plugins={plugins}"]
    session.run("pytest", "--require-compilers", *places, *arguments)


@nox.session
def quick(session: nox.Session) -> None:
    """Run the tests that need no compiler but ONNX Runtime and are not slow. Arguments after `--` go to pytest."""
    install(session, "--editable", ".[onnxruntime]", *nox.project.dependency_groups(PROJECT, "test"))
    session.run("python", "-c", RARE_COLLECTIONS, log=False)
    session.run(
        "pytest",
        "--quick",
        "--require-compilers",
        *(session.posargs or ["-n", "auto", "--dist", "worksteal"]),
    )


def fuzz_everything(session: nox.Session, *arguments: str) -> None:
    """Run the built-in suite outside the checkout. It may find bugs, but must meet no error."""
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        suite = ["--pyargs", "aifuzz.suite", "--aifuzz-report=report.json", "--tb=no"]
        session.run("pytest", *suite, *arguments, success_codes=[0, 1])
        report = json.loads(Path("report.json").read_text())
    if not report["verdicts"].get("pass") or not report["complete"]:
        session.error(f"no case passed, or the run is incomplete: {report['incomplete_because']}")


def lowest_versions() -> list[str]:
    """Each requirement of the package and of its extras, pinned to its lower bound."""
    project = PROJECT["project"]
    extras = itertools.chain.from_iterable(project["optional-dependencies"].values())
    declared = [text for text in (*project["dependencies"], *extras) if not text.startswith(project["name"])]
    return sorted({text.replace(">=", "==") for text in declared})


@nox.session(python="3.11")
def lowest(session: nox.Session) -> None:
    """Test with the lowest versions that pyproject.toml allows. Arguments after `--` go to pytest."""
    session.env.update(NO_TELEMETRY, AIFUZZ_CACHE=str(session.cache_dir.absolute() / "lowest"))
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    tools = nox.project.dependency_groups(PROJECT, "test")
    session.install("--no-compile", "--editable", ".[all,opencl,llm,triton]", *lowest_versions(), *tools)
    session.run("python", "-c", RARE_COLLECTIONS, log=False)
    session.run("aifuzz", "doctor")
    session.run("pytest", *(session.posargs or [f"tests/{name}.py" for name in LOWEST_TESTS.split()]))
    fuzz_everything(session, "-n1", "--aifuzz-examples=5")


@nox.session(python=["3.11", "3.13"], reuse_venv=False)
@nox.parametrize("extra", ["onnxruntime", "all"])
@nox.parametrize("source", ["wheel", "git"])
def installed(session: nox.Session, source: str, extra: str) -> None:
    """Install as a user would, and run the built-in suite outside the checkout. `git` takes what is committed."""
    with tempfile.TemporaryDirectory() as folder:
        url = git_url()
        if source == "wheel":
            session.run("pip", "wheel", "-q", "--no-deps", f"--wheel-dir={folder}", ".")
            url = next(Path(folder).glob("*.whl")).as_uri()
        install(session, f"pytest-aifuzz[{extra}] @ {url}")
        fuzz_everything(session, "-n", "auto", *(session.posargs or ["--aifuzz-budget=1m"]))


@nox.session
def bench(session: nox.Session) -> None:
    """Measure against ground truth, and then beside other fuzzers. Arguments after `--` go to side_by_side.py.

    It takes about twelve CPU hours. All but the planted bugs are taken up where they were stopped.
    """
    install(session, "--editable", ".[all]", "matplotlib")
    peer = environment(session, "nnsmith", "-c", "constraints.txt", "-r", "benchmarks/peer/requirements.txt")
    released = f"pytest-aifuzz[all] @ {git_url()}@{LAST_RELEASE}"
    release = environment(session, "release", "-c", "constraints.txt", released)
    out, jobs = session.cache_dir.absolute() / "bench", f"--jobs={os.cpu_count()}"
    with_peer = f"--nnsmith-python={peer}"
    session.run("python", "benchmarks/guard_bugs.py", jobs)
    session.run("python", "benchmarks/mutants.py", str(out / "mutants"), jobs, with_peer)
    session.run("python", "benchmarks/old_releases.py", str(out), f"--python={old_releases(session)}")
    arguments = [str(out), with_peer, f"--release-python={release}", *session.posargs]
    session.run("python", "benchmarks/side_by_side.py", *arguments)


@nox.session(name="bench-all")
def bench_all(session: nox.Session) -> None:
    """Measure the other figures in docs/measurements.md."""
    install(session, "--editable", ".[all,opencl,llm,triton]")
    scripts = "generator oracle shrinking scaling feedback reports corpus relax relax_synthesis low apfd second_faults"
    for script in [
        *scripts.split(),
        "exported_models",
        "production_faults",
        "torch_programs",
        "triton_kernels",
        "workers",
    ]:
        session.run("python", f"benchmarks/{script}.py")
    session.run("python", "benchmarks/given.py", "conv:8", "gather", "concat", "wrong-pass", "relax", "tir")
    session.run("python", "benchmarks/same_base.py", "onnxruntime", "openvino", "tvm", "tensorrt")
