"""Record findings as known issues, list those, or export the published bugs."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ...core import registry
from ...core.errors import UsageError
from ...core.units import counted
from ...results import known
from ...results.findings import index
from ...results.known import shipped_bugs
from .. import arguments
from ..status import Status
from ..warnings import print_problems


def declare(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = actions.add_parser("add", help="add saved findings")
    add.add_argument("findings", nargs="*", metavar="FINDING", help="ids or folders")
    add.add_argument("--all", action="store_true", help="every saved finding, as a baseline")
    add.add_argument("--reason", help="why it should not fail the run")
    add.add_argument("--url", default="", help="its upstream report")
    add.add_argument(
        "--versions", default="", metavar="RANGE", help="the releases that have it, such as '<1.33'"
    )
    arguments.declare_directory(add)
    for action in (add, actions.add_parser("list", help="list the known issues")):
        arguments.declare_known(action)
    export = actions.add_parser("export", help="write the published bugs as one file of known issues")
    export.add_argument(
        "--compiler", action="append", default=[], metavar="NAME", help="only this compiler's (repeatable)"
    )
    export.add_argument(
        "--out", type=Path, metavar="FILE", help="a new file, or one to add to (default: standard output)"
    )


def run(options: argparse.Namespace) -> Status:
    return {"add": _add, "list": _list, "export": _export}[options.action](options)


def _list(options: argparse.Namespace) -> Status:
    """Print the known issues in force."""
    choice = arguments.known_choice(options)
    # With nothing to list, say which file is missing.
    for issue in shipped_bugs.chosen(choice._replace(named=choice.named or not choice.published)):
        criteria = [issue.compiler, issue.verdict, *issue.blame, *issue.ops, issue.message]
        what = issue.title or " ".join(filter(None, criteria))
        notes = ", ".join(filter(None, (issue.reason, issue.versions, issue.url)))
        print(f"{issue.id or '-':10}  {what} ({notes})")
    return Status.CLEAN


def _export(options: argparse.Namespace) -> Status:
    """Write the published bugs to a file or to standard output."""
    names = arguments.names("compiler", options.compiler, registry.compiler_names())
    issues = [issue for issue in shipped_bugs.issues() if not names or issue.compiler in names]
    if not options.out:
        sys.stdout.buffer.write(known.text_of(issues).encode())
        return Status.CLEAN
    present = {issue.id for issue in known.read(options.out)}
    known.append(options.out, new := [issue for issue in issues if issue.id not in present])
    print(f"added {len(new)} of {counted(len(issues), 'published finding')} to {options.out}")
    return Status.CLEAN


def _add(options: argparse.Namespace) -> Status:
    """Add saved findings to the first file of known issues."""
    from ...results.findings.store import case_files, load_case
    from ...triage.locating.rewrites import same_rewrite

    if options.all == bool(options.findings):
        raise UsageError("name the findings to add, or pass --all")
    directory, versions = options.dir.absolute(), known.check_versions(options.versions)
    saved, problems = [index.find(text, directory, Path.cwd()) for text in options.findings], list[str]()
    if options.all:
        saved, problems = index.read_all(directory)
    else:  # A run lists these as one finding.
        others = (other for other in index.read_all(directory)[0] if other not in saved)
        saved += [
            other for other in others if any(same_rewrite(other.finding, each.finding) for each in saved)
        ]
    # The first file gets the entries, and need not exist yet.
    choice = arguments.known_choice(options)
    target = choice.files[0]
    earlier = [*known.read(target), *choice._replace(files=choice.files[1:]).own()]
    earlier += shipped_bugs.issues() if choice.published and options.all else ()
    present = {(issue.id, issue.versions) for issue in earlier}
    issues = {}
    for stored in saved:
        finding = stored.finding
        try:
            if (finding.id, versions) not in present:
                issues[finding.id] = known.Issue(
                    id=finding.id,
                    title=finding.title,
                    compiler=finding.compiler,
                    reason=options.reason or ("baseline" if options.all else "known"),
                    url=options.url,
                    versions=versions,
                    reproducer=known.pack(finding, case_files(load_case(stored))),
                )
        except UsageError as error:
            problems.append(str(error))
    if issues:
        known.append(target, list(issues.values()))
    print(f"added {len(issues)} of {counted(len(saved), 'finding')} to {target}")
    print_problems(options, (), problems)
    return Status.USAGE if problems else Status.CLEAN
