"""Learns anew what each published bug needs, and rewrites its entry with that.

An entry keeps its id, reason and address. One whose case does not fail on this machine as it did is left as it is,
unless `--any-failure` is given. One that is only a documented limit, or has no single right answer, is dropped.
Afterwards, `bug_list.py` brings docs/bugs.md up to date.
"""

import argparse
from contextlib import closing

from msgspec.structs import replace

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.results import known
from pytest_aifuzz.results.findings.contents import record
from pytest_aifuzz.results.findings.store import case_files, load_case
from pytest_aifuzz.results.known import shipped_bugs
from pytest_aifuzz.triage import needs
from pytest_aifuzz.triage.investigation import Investigation, rerun, run_options_of
from pytest_aifuzz.triage.second_opinion import SecondOpinion

#: The seconds after which a variant of a hang counts as the same hang.
PATIENCE = 2.0


def renewed(issue, backend, any_failure=False):
    stored = known.unpack(issue)
    old, case = stored.finding, load_case(stored)
    target = FuzzTarget(
        old.stage, Limits(old.timeout, old.memory), backend, test=old.test, format=case.format
    )
    with isolated(backend, target.limits, case.format) as runner:
        outcome = rerun(old, case, runner, old.tolerance)
        # Whether the reference keeps to its limits depends on the machine.
        undefined = outcome.verdict is Verdict.UNDEFINED and not outcome.observations.reference_passed_limit
        if undefined or outcome.verdict is Verdict.LIMIT:
            print(f"{issue.id} is dropped, since its verdict is {outcome.verdict}: {outcome.reason}")
            return None
        # The words of an error may have changed. Other frames of a signal may be those of this machine alone.
        reworded = outcome.verdict is old.verdict is Verdict.CRASH and not outcome.failure.signal
        if not outcome.failure or (
            outcome.failure.symptom != old.failure.symptom and not (reworded or any_failure)
        ):
            print(
                f"{issue.id} is left as it is: {outcome.failure.message if outcome.failure else outcome.verdict}"
            )
            return issue
        investigation = Investigation(case, outcome, runner, run_options_of(old, old.tolerance), PATIENCE)
        investigation.id, investigation.blame, investigation.operator, investigation.flaky = (
            old.id,
            old.blame,
            old.operator,
            old.flaky,
        )
        if not investigation.flaky:
            needs.find_needs(investigation)
            if old.trigger:  # Its case has lost the dtypes that it was met with and did not need.
                investigation.trigger = replace(investigation.trigger, dtypes=old.trigger.dtypes)
            if investigation.case is not case or not investigation.blame:
                investigation.blame = investigation.guilty_passes(investigation.case)
            needs.find_reach(investigation, target)
        investigation.confirm()
        with closing(SecondOpinion(target)) as elsewhere:
            needs.note_outputs(investigation, target, elsewhere.is_steady(investigation))
        renewal = record(investigation, target, finished=True)[0]
    new = replace(renewal, original_nodes=old.original_nodes, origin=old.origin)
    print(f"{issue.id} {new.title}: {'. '.join(new.needs)}", flush=True)
    if new.signature != old.signature:
        print(f"  its label has changed. It was {old.title}: {issue.reason}", flush=True)
    return replace(issue, title=new.title, reproducer=known.pack(new, case_files(investigation.case)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="+")
    parser.add_argument("--only", nargs="+", metavar="ID", help="leave all other entries as they are")
    parser.add_argument(
        "--any-failure", action="store_true", help="also renew an entry that now fails in another way"
    )
    options = parser.parse_args()
    for name in options.compilers:
        path, backend = shipped_bugs.FOLDER / f"{name}.toml", registry.loaded(name)
        issues = [
            renewed(issue, backend, options.any_failure)
            if not options.only or issue.id in options.only
            else issue
            for issue in known.read(path)
        ]
        path.write_text(known.text_of([issue for issue in issues if issue]))
