"""Runs each published bug with one build as both change and base, and counts those that the base is seen to have too.

The base runs in another interpreter, and so in another way than the change. Each bug that is not `old` here would turn
a pull request red that has changed nothing.
"""

import argparse
import sys
from collections import Counter

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.backend import Setup
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.store import load_case
from pytest_aifuzz.results.known import shipped_bugs
from pytest_aifuzz.triage.base import BaseComparison, BaseResult
from pytest_aifuzz.triage.investigation import rerun, run_options_of


def compare(compiler, format, issues):
    """Count what the base does with the cases of these issues, and print those that it is not seen to fail."""
    backend = registry.loaded(compiler, Setup(base=sys.executable))
    limits, counts = Limits(backend.timeout, 4 * 2**30), Counter()
    with isolated(backend, limits, format) as runner:
        base = BaseComparison(FuzzTarget("high", limits, backend, format=format), runner)
        for stored in issues:
            finding, case = stored.finding, load_case(stored)
            outcome = rerun(finding, case, runner, finding.tolerance)
            if not outcome.failure:
                counts["does not fail here"] += 1
                continue
            result = base.base_result(case, outcome, run_options_of(finding, finding.tolerance))
            counts[result.value] += 1
            if result is not BaseResult.OLD:
                print(f"  {finding.id} {result.value}: {finding.title}", flush=True)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="+")
    parser.add_argument("--formats", nargs="+", help="only bugs of these formats")
    parser.add_argument("--only", nargs="+", metavar="ID", help="only these findings")
    options = parser.parse_args()
    for compiler in options.compilers:
        issues = [known.unpack(issue) for issue in known.read(shipped_bugs.FOLDER / f"{compiler}.toml")]
        issues = [stored for stored in issues if not options.only or stored.finding.id in options.only]
        for format in options.formats or sorted({stored.finding.format for stored in issues}):
            counts = compare(compiler, format, [each for each in issues if each.finding.format == format])
            print(f"{compiler}, {format}: {dict(counts)}", flush=True)
