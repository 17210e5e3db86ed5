"""Prints the warnings and errors that do not stop a subcommand."""

import argparse
import sys
from collections.abc import Iterable


def print_problems(options: argparse.Namespace, warnings: Iterable[str], problems: Iterable[str]) -> None:
    """Print each distinct warning and error on standard error."""
    for kind, texts in (("warning", warnings), ("error", problems)):
        for text in dict.fromkeys(texts):
            print(f"aifuzz {options.command}: {kind}: {text}", file=sys.stderr)
