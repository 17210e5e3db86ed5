"""Have language models write seeds, patterns and mutants for stage low."""

from __future__ import annotations

import argparse
from pathlib import Path

from ...core.files.default_paths import DIRECTORY
from ..status import Status

_STEPS = {
    "constraints": "Collect what each operator takes, and check it against the installed TVM. A model is optional.",
    "seeds": "Have a code model write TIR kernels under those constraints.",
    "patterns": "Have an analysis model say what gives each low-level pass work.",
    "mutate": "Have a code model make light changes to seeds, by those patterns.",
}


def _declare_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model", metavar="NAME", help="its name at the endpoint; with --local, on Hugging Face, or a folder"
    )
    add(
        "--url", help="an OpenAI-compatible API, such as http://127.0.0.1:8080/v1; its key is $AIFUZZ_LLM_KEY"
    )
    add("--local", action="store_true", help="run the model in this process")
    add(
        "--max-tokens",
        metavar="N",
        help="the longest answer, reasoning included (default: 32768 or as many as the endpoint allows; 2048 with --local)",
    )
    for name, default, metavar, text in (
        ("repairs", "2", "N", "how often a refused answer is sent back with the reason"),
        ("temperature", "0.7", "X", "from 0 to 2"),
        ("timeout", "15m", "TIME", "for one request to an endpoint"),
        ("retries", "4", "N", "after a time-out, or status 429 or 5xx"),
    ):
        add(f"--{name}", default=default, metavar=metavar, help=f"{text} (default: %(default)s)")


def declare(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True)
    for name, text in _STEPS.items():
        step = steps.add_parser(name, help=text, description=text)
        add = step.add_argument
        if name != "patterns":
            add(
                "--op",
                dest="ops",
                action="append",
                metavar="NAME",
                help="only this Relax operator (repeatable)",
            )
        if name in ("patterns", "mutate"):
            add("--pass", dest="passes", action="append", metavar="NAME", help="only this pass (repeatable)")
        if name in ("constraints", "patterns"):
            add("--checkout", type=Path, metavar="PATH", help="also read the tests in this checkout of TVM")
        if name == "patterns":
            add("--read", default="4000", metavar="N", help="characters to read about a pass (default: 4000)")
        if name in ("seeds", "mutate"):
            add(
                "--free-text", action="store_true", help="ask for TVMScript and not JSON, from a strong model"
            )
        if name == "mutate":
            add("--shipped", action="store_true", help="use the shipped seeds and patterns beside your own")
        if name != "constraints":
            add("-n", default="20", dest="count", metavar="N", help="how many to ask for (default: 20)")
            add("--seed", default="0", metavar="K", help="another one asks other questions (default: 0)")
        add("--dir", type=Path, default=Path(DIRECTORY), help="where all is kept (default: %(default)s)")
        _declare_model(step)


def run(options: argparse.Namespace) -> Status:
    from . import llm_steps

    return llm_steps.run(options)
