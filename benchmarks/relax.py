"""How many generated Relax programs TVM accepts, and how many each oracle judges in a CPU second."""

import collections
import multiprocessing
from contextlib import suppress

from measure import children_cpu

import aifuzz
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failed
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.stages.draw import Stream
from pytest_aifuzz.stages.high.relax.typed.programs import solvable

relax = aifuzz.relax
TEN = relax.Policy(size=(10, 10))
#: Each oracle with its policy and the number of programs.
ORACLES = [
    (relax.check_types, None, 500),
    (relax.check_rejected, "ill-typed", 300),
    (relax.check_round_trip, None, 200),
    (relax.check_normalize, None, 300),
    (relax.check_execution, TEN, 90),
    (relax.check_operator, "operator", 150),
]


def programs(policy, count, start=0):
    stream = Stream(aifuzz.strategies.relax_programs(policy=policy), 0, "benchmark")
    return ((index, case) for index in range(start, count) if (case := stream.case(index)))


def measure(oracle, policy, count):
    """Some programs kill TVM, so a child runs them, and the next child goes on from there. Drawing is counted."""
    context = multiprocessing.get_context("fork")
    following, judged, bindings = (context.RawValue("i") for _ in range(3))

    def work():
        for index, case in programs(policy, count, following.value):
            following.value = index + 1
            judged.value += 1
            bindings.value += len(format_of(case).ops(case))
            with suppress(Failed, aifuzz.Unsupported), RunContext(RunOptions(fast_settings=True)).active():
                oracle(case)

    start, crashes = children_cpu(), 0
    while True:
        child = context.Process(target=work)
        child.start()
        child.join()
        if child.exitcode == 0:
            return judged.value / (children_cpu() - start), bindings.value / judged.value, crashes
        if child.exitcode > 0:
            raise SystemExit(child.exitcode)
        crashes += 1


def main():
    failures, total = collections.Counter(), 0
    for _, case in programs(None, 2000):
        total += 1
        try:
            relax.check_types(case)
        except Failed as failed:
            failures[" ".join(str(failed).split())[:150], "arange" in format_of(case).ops(case)] += 1
    print(
        f"{len(solvable())} operators have a solver; {total - failures.total():,} of {total:,} programs get their types"
    )
    for (message, with_arange), count in failures.most_common():
        print(f"  {count} {'with arange' * with_arange}: {message}")
    for oracle, policy, count in ORACLES:
        rate, bindings, crashes = measure(oracle, policy, count)
        print(
            f"{oracle.__name__:18} {rate:6.1f} programs per CPU second, of {bindings:.1f} bindings;",
            f"{crashes} killed the process",
            flush=True,
        )


if __name__ == "__main__":
    main()
