"""Mutates one guard at a time in installed Python passes, and counts the mutants that a short fuzz test kills.

The passes are onnxscript's rules, onnxslim's patterns and eliminations, and TVM's ONNX importer and legalisers.
`mutation/guards.py` defines the mutants, and `mutation/catalogue.py` draws the sample. A kill is a case that the original
gets right and the mutant does not. The baselines are NNSmith's models and ONNX's conformance tests, with the same oracle.

Each result is a line of OUT/results.jsonl, and one that is there is not computed again. A mutant is killable unless
`mutation/equivalents.toml` lists it and no tool has killed it.
"""

import argparse
import ast
import json
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path

from mutation import baselines
from mutation.catalogue import FAMILIES, Mutant, equivalents, mutant_named, sample
from mutation.fuzzing import SUSPECTS_SHOWN, Settings, fuzz

BASELINES = ("nnsmith", "conformance")


def our_name(family: str, options: argparse.Namespace) -> str:
    """Return the name of our results with these options. Only the families with a diff differ without one."""
    aim = " unaimed" if options.unaimed and not FAMILIES[family].optimiser else ""
    return f"aifuzz {options.seconds}s seed {options.seed}{aim}"


def read_results(path: Path) -> dict[tuple[str, str], dict]:
    """Return the latest result by tool and mutant."""
    results = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {(result["tool"], result["id"]): result for result in results}


def measure(tool: str, id: str, options: argparse.Namespace) -> dict:
    mutant = mutant_named(id)
    if tool in BASELINES:
        result = baselines.run_baseline(mutant, options.out / tool)
    else:
        result = fuzz(mutant, Settings(options.seconds, options.seed, not options.unaimed, options.keep))
    return {"tool": tool, "id": id} | result


def prepare_baselines(options: argparse.Namespace) -> None:
    if not (options.out / "nnsmith" / "cases.json").exists():
        if not options.nnsmith_python:
            raise SystemExit("NNSmith's models have yet to be made; give --nnsmith-python")
        baselines.generate_nnsmith(options.out / "nnsmith", options.nnsmith_python)
    if not (options.out / "conformance" / "cases.json").exists():
        baselines.generate_conformance(options.out / "conformance")


def run(mutants: list[Mutant], path: Path, options: argparse.Namespace) -> None:
    """Append the results that are missing. A run that ends in an error is reported, and has none."""
    done = {} if options.again else read_results(path)
    skipped = {} if options.equivalents else equivalents()
    mutants = [mutant for mutant in mutants if mutant.id not in skipped]
    if options.baselines:
        prepare_baselines(options)
        wanted = [(tool, mutant.id) for tool in BASELINES for mutant in mutants]
    else:
        wanted = [(our_name(mutant.family, options), mutant.id) for mutant in mutants]
    with ProcessPoolExecutor(options.jobs) as pool:
        jobs = {pool.submit(measure, *job, options): job for job in wanted if job not in done}
        for job in as_completed(jobs):
            if error := job.exception():
                print(f"ERROR in {' on '.join(jobs[job])}: {error}", flush=True)
                continue
            with path.open("a") as results:
                results.write(json.dumps(job.result()) + "\n")
            print(json.dumps(job.result()), flush=True)


def share(results: list[dict | None]) -> str:
    killed, missing = sum(bool(result and result["killed"]) for result in results), results.count(None)
    text = f"{killed} ({killed / max(1, len(results)):.0%})"
    return f"{text}, {missing} not run" if missing else text


def summarise(mutants: list[Mutant], path: Path, options: argparse.Namespace) -> None:
    results, listed = read_results(path), equivalents()
    killed = {id for (_, id), result in results.items() if result["killed"]}
    killable = [mutant for mutant in mutants if mutant.id in killed or mutant.id not in listed]
    ours = {mutant.id: results.get((our_name(mutant.family, options), mutant.id)) for mutant in killable}
    print("| family | sampled | killable | we kill | guard in the top five | NNSmith | conformance |")
    print("|---" * 7 + "|")
    for family in (*FAMILIES, "all"):
        ids = [mutant.id for mutant in killable if family in (mutant.family, "all")]
        ranks = [ours[id]["rank"] for id in ids if ours[id] and ours[id]["killed"]]
        hits = sum(rank is not None and rank <= SUSPECTS_SHOWN for rank in ranks)
        cells = [family, sum(family in (mutant.family, "all") for mutant in mutants), len(ids)]
        cells += [share([ours[id] for id in ids]), f"{hits} of {len(ranks)}"]
        cells += [share([results.get((tool, id)) for id in ids]) for tool in BASELINES]
        print(f"| {' | '.join(map(str, cells))} |")
    for title, ids in (
        ("Survivors", [id for id, result in ours.items() if result and not result["killed"]]),
        ("Listed as equivalent, but killed", [id for id in ours if id in listed]),
    ):
        if ids:
            print(f"\n{title}: {' '.join(ids)}")


def show(mutants: list[Mutant]) -> None:
    listed = equivalents()
    for mutant in mutants:
        print(f"{mutant.id} in {mutant.guard.scope}")
        print(f"  - {ast.unparse(mutant.guard.test)}\n  + {ast.unparse(mutant.test)}")
        if mutant.id in listed:
            print(f"  equivalent: {listed[mutant.id]}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for the results and the baselines' models")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="of the mutants' ids")
    parser.add_argument(
        "--sample-seed", type=int, default=0, help="only sample 0 has its equivalent mutants listed"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the fuzz tests")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--unaimed", action="store_true", help="give TVM's passes no --aifuzz-changed")
    parser.add_argument(
        "--equivalents", action="store_true", help="run those that are listed as equivalent too"
    )
    parser.add_argument("--again", action="store_true", help="replace the results that there are")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the folder of each fuzz test there")
    parser.add_argument(
        "--baselines", action="store_true", help="run the baselines in place of the fuzz tests"
    )
    parser.add_argument("--nnsmith-python", type=Path, help="an interpreter with peer/requirements.txt")
    parser.add_argument("--summary", action="store_true", help="run nothing, and print the figures")
    parser.add_argument("--list", action="store_true", help="run nothing, and print each mutation")
    options = parser.parse_args()
    mutants = [
        each for each in sample(options.sample_seed) if any(fnmatch(each.id, glob) for glob in options.only)
    ]
    if not mutants:
        parser.error(f"no mutant of the sample is named like {' or '.join(options.only)}")
    if options.list:
        show(mutants)
        return
    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    if not options.summary:
        run(mutants, options.out / "results.jsonl", options)
    summarise(mutants, options.out / "results.jsonl", options)


if __name__ == "__main__":
    main()
