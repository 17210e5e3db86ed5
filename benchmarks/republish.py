"""Runs each published bug through triage again, and rewrites its entry with what that has learnt.

An entry keeps its id, reason and address. One whose case does not fail on this machine is left as it is.
Afterwards, `bug_list.py` brings docs/bugs.md up to date.
"""

import argparse
import tempfile
from pathlib import Path

from msgspec.structs import replace

from pytest_aifuzz.campaign import known, published
from pytest_aifuzz.campaign.store import case_files, load_case
from pytest_aifuzz.cli.bench import triaging
from pytest_aifuzz.core import registry
from pytest_aifuzz.core.settings import Limits
from pytest_aifuzz.core.subject import Subject
from pytest_aifuzz.triage.investigation import rerun, wishes_of


def renewed(issue, backend):
    stored = known.unpack(issue)
    old, case = stored.finding, load_case(stored)
    subject = Subject(old.stage, Limits(old.timeout, old.memory), backend, test=old.test, format=case.format)
    with tempfile.TemporaryDirectory() as folder, triaging(subject, Path(folder)) as (runner, triager):
        triager.patience = lambda: 2.0
        outcome = rerun(old, case, runner, old.tolerance)
        outcome, sighting, _ = triager.triage(case, outcome, wishes_of(old, old.tolerance))
    if sighting is None:
        print(f"{issue.id} is left as it is: {outcome.verdict} {outcome.reason}", flush=True)
        return issue
    new = replace(sighting.stored.finding, id=old.id, origin=old.origin, original_nodes=old.original_nodes)
    print(f"{issue.id} {new.title}: {'. '.join(new.needs)}", flush=True)
    if new.signature != old.signature:
        print(f"  its label has changed. It was {old.title}: {issue.reason}", flush=True)
    return replace(issue, title=new.title, reproducer=known.pack(new, case_files(sighting.case)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="+")
    for name in parser.parse_args().compilers:
        path, backend = published.FOLDER / f"{name}.toml", registry.loaded(name)
        path.write_text(known.text_of([renewed(issue, backend) for issue in known.read(path)]))
