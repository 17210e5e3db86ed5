"""Learns anew what each published bug needs, and rewrites its entry with that.

An entry keeps its id, reason and address. One whose case does not fail on this machine as it did is left as it is,
and one that is only a documented limit is dropped.
Afterwards, `bug_list.py` brings docs/bugs.md up to date.
"""

import argparse
from contextlib import closing

from msgspec.structs import replace

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.outcome import Verdict
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.target import Subject
from pytest_aifuzz.engine.isolated_compiler import isolated
from pytest_aifuzz.results import known, shipped_bugs
from pytest_aifuzz.results.finding_files import record
from pytest_aifuzz.results.store import case_files, load_case
from pytest_aifuzz.triage import needs
from pytest_aifuzz.triage.investigation import Investigation, rerun, wishes_of
from pytest_aifuzz.triage.second_opinion import SecondOpinion

#: The seconds after which a variant of a hang counts as the same hang.
PATIENCE = 2.0


def renewed(issue, backend):
    stored = known.unpack(issue)
    old, case = stored.finding, load_case(stored)
    subject = Subject(old.stage, Limits(old.timeout, old.memory), backend, test=old.test, format=case.format)
    with isolated(backend, subject.limits, case.format) as runner:
        outcome = rerun(old, case, runner, old.tolerance)
        if outcome.verdict is Verdict.LIMIT:
            print(f"{issue.id} is dropped as a documented limit: {outcome.reason}")
            return None
        # The words of an error may have changed. Other frames of a signal may be those of this machine alone.
        reworded = outcome.verdict is old.verdict is Verdict.CRASH and not outcome.failure.signal
        if not outcome.failure or (outcome.failure.symptom != old.failure.symptom and not reworded):
            print(
                f"{issue.id} is left as it is: {outcome.failure.message if outcome.failure else outcome.verdict}"
            )
            return issue
        study = Investigation(case, outcome, runner, wishes_of(old, old.tolerance), PATIENCE)
        study.id, study.blame, study.operator, study.flaky = old.id, old.blame, old.operator, old.flaky
        if not study.flaky:
            needs.find_needs(study)
            if old.trigger:  # Its case has lost the dtypes that it was met with and did not need.
                study.trigger = replace(study.trigger, dtypes=old.trigger.dtypes)
            if study.case is not case or not study.blame:
                study.blame = study.guilty_passes(study.case)
            needs.find_reach(study, subject)
        study.confirm()
        with closing(SecondOpinion(subject)) as elsewhere:
            needs.note_outputs(study, subject, elsewhere.is_steady(study))
    new = replace(
        record(study, subject, finished=True)[0], original_nodes=old.original_nodes, origin=old.origin
    )
    print(f"{issue.id} {new.title}: {'. '.join(new.needs)}", flush=True)
    if new.signature != old.signature:
        print(f"  its label has changed. It was {old.title}: {issue.reason}", flush=True)
    return replace(issue, title=new.title, reproducer=known.pack(new, case_files(study.case)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="+")
    parser.add_argument("--only", nargs="+", metavar="ID", help="leave all other entries as they are")
    options = parser.parse_args()
    for name in options.compilers:
        path, backend = shipped_bugs.FOLDER / f"{name}.toml", registry.loaded(name)
        issues = [
            renewed(issue, backend) if not options.only or issue.id in options.only else issue
            for issue in known.read(path)
        ]
        path.write_text(known.text_of([issue for issue in issues if issue]))
