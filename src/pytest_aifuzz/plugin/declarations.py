"""The command-line options. Each is an ini key too."""

import pytest

from ..core.files.default_paths import DIRECTORY, KNOWN, PUBLISHED

#: The variable that has the orders for a fork server.
CHILD_CONFIG = "AIFUZZ_FORK_SERVER"
_SINGLE = {
    "budget": ("TIME", "wall-clock time for all fuzz tests together, such as 90s, 10m or 1h30m"),
    "examples": (
        "N",
        "cases per test, over all its shards (default without a budget: 50; 20 for Relax, TIR and Triton; 10 for torch and Keras)",
    ),
    "seed": ("N", "seed for the cases (default: random with a budget, else 0)"),
    "dir": ("PATH", "where findings are kept (default: .aifuzz in the rootdir)"),
    "timeout": (
        "TIME",
        "a case that takes longer is a hang (default: 10s; 30s on TVM and TensorRT, 60s on Inductor and Triton)",
    ),
    "memory": ("SIZE", "a case that grows by more is a finding (default: 2GB)"),
    "isolation": (
        "MODE",
        "auto: fork where that is safe; fresh: always a new interpreter; none: in this process",
    ),
    "rtol": (
        "X",
        "relative difference to accept without explanation (default: a few units in the last place)",
    ),
    "atol": ("X", "absolute difference to accept without explanation"),
    "models": ("PATH", "a folder of ONNX models to slice seeds from (default: those that come with onnx)"),
    "feedback": (
        "SIGNALS",
        "what guides a run with a budget: auto (default), none, or some of passes, python, native, gcov",
    ),
    "changed": (
        "REV",
        "aim at what differs from this git revision, and list the changed lines that no case ran",
    ),
    "report": ("FILE", "write a JSON report"),
    "html": ("FILE", "write a report as one page of HTML"),
    "markdown": ("FILE", "append a summary in Markdown, as to $GITHUB_STEP_SUMMARY"),
    "shard": (
        "I/N",
        "run only part I of N of the cases, on one of N machines; join the results with aifuzz merge",
    ),
    "replay": ("FINDING", "run only this saved finding, given by its id or folder"),
}
_FILTERS = {
    "stage": "only this stage",
    "format": "only this program format",
    "compiler": "only this compiler",
    "op": "only this operator",
    "pass": "only patterns that aim at this pass",
}
_SETUPS = {
    "python": ("COMPILER=PATH", "run a compiler in another interpreter"),
    "base": (
        "COMPILER=PATH",
        "the interpreter with that compiler's build from before a change; what fails there too does not fail the run",
    ),
    "option": ("COMPILER.KEY=VALUE", "set a compiler's option, such as tvm.target=cuda"),
}


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("aifuzz", "fuzzing AI compilers")
    for name, (metavar, text) in _SINGLE.items():
        group.addoption(f"--aifuzz-{name}", metavar=metavar, help=text)
        parser.addini(f"aifuzz_{name}", text, default=None)
    text = (
        "keep what the Relax passes of ordinary tests get, as patterns for later runs; fuzz tests are skipped"
    )
    group.addoption("--aifuzz-record", action="store_true", help=text)
    parser.addini("aifuzz_record", text, type="bool")
    text = (
        f"a file of known issues (default: {KNOWN} in the rootdir), "
        f"or `{PUBLISHED}` to add the bugs that come with the plugin"
    )
    group.addoption("--aifuzz-known", metavar="FILE", action="append", help=f"{text} (repeatable)")
    parser.addini("aifuzz_known", text, type="linelist")
    for name, text in _FILTERS.items():
        group.addoption(f"--aifuzz-{name}", metavar="NAME", action="append", help=f"{text} (repeatable)")
        parser.addini(f"aifuzz_{name}", text, type="args")
    for name, (metavar, text) in _SETUPS.items():
        group.addoption(f"--aifuzz-{name}", metavar=metavar, action="append", help=f"{text} (repeatable)")
        parser.addini(f"aifuzz_{name}", text, type="linelist")


def in_use(config: pytest.Config) -> bool:
    """Say whether an option, or a file at its usual place, shows that this project fuzzes."""
    for name in (f"aifuzz_{name}" for name in (*_SINGLE, *_FILTERS, *_SETUPS, "record", "known")):
        try:
            if config.getoption(name) not in (None, False) or config.getini(name):
                return True
        except TypeError:  # Reading it again gives the message.
            return True
    return any((config.rootpath / name).exists() for name in (KNOWN, DIRECTORY))
