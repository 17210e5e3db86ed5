"""Runs one step of `aifuzz llm`, and says how it went."""

from __future__ import annotations

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from ...core import notices
from ...core.errors import UsageError
from ...core.installation.formats import require_format
from ...core.messages import clip, printable
from ...core.units import counted, parse_count, parse_duration
from ...llm import constraint_store
from ...llm.answers import Answers
from ...llm.dialogue import Dialogue
from ...llm.models.chat import ANSWER_TOKENS, REASONING_TOKENS, Model
from ...llm.models.endpoint import Endpoint
from ...llm.models.local import LocalModel
from ...llm.sources.checkout import Checkout
from ...llm.sources.pass_docs import PassDocs
from ...llm.steps import constraints, mutants, patterns, seeds
from ...llm.task_runner import Task, TaskRunner
from ...llm.validation import ValidationError, Validator
from ...programs.relax.registry import operators
from ...programs.tvm_process import tvm_process
from ...results.findings.store import check_writable
from ...stages.low.tir import llm_store, shipped
from ...stages.low.tir.llm_store import Mutant
from ...stages.low.tir.pattern import TirPattern
from ...stages.low.tir.seed import TirSeed
from .. import arguments
from ..status import Status

_NOUNS = {TirSeed: "seed", TirPattern: "pattern", Mutant: "mutant"}


def _temperature(text: str) -> float:
    try:
        if 0 <= (temperature := float(text)) <= 2:
            return temperature
    except ValueError:
        pass
    raise UsageError(f"invalid temperature {text!r}; give a number from 0 to 2")


def _dialogue(options: argparse.Namespace) -> Dialogue:
    """Return a dialogue with the model that the arguments name."""
    name = (options.model or "").strip()
    if not name or not name.isprintable() or bool(options.url) == options.local:
        raise UsageError("name a model with --model, and give either --url or --local; there is no default")
    timeout, retries = parse_duration(options.timeout), parse_count(options.retries, 0)
    limit = None if options.max_tokens is None else parse_count(options.max_tokens)
    model: Model = (
        LocalModel(name)
        if options.local
        else Endpoint(name, options.url, timeout, retries, may_lower_limit=limit is None)
    )
    return Dialogue(
        Answers(model, options.dir),
        parse_count(options.repairs, 0),
        limit or (ANSWER_TOKENS if options.local else REASONING_TOKENS),
        _temperature(options.temperature),
    )


def _refusal(refused: ValidationError) -> str:
    return f"refused ({refused.check}): {clip(' '.join(str(refused).split()), 160)}"


def _tokens(dialogue: Dialogue | None) -> str:
    spent = dialogue.answers.spending if dialogue else None
    return f" [{spent.prompt_tokens + spent.answer_tokens:,} tokens]" if spent else ""


def _print_spending(dialogue: Dialogue) -> None:
    spent = dialogue.answers.spending
    print(
        f"{dialogue.answers.model.name}: {counted(spent.asked, 'answer')}, {spent.prompt_tokens:,} tokens in and "
        f"{spent.answer_tokens:,} out; {spent.cached:,} more from the cache"
    )


def _constraints(options: argparse.Namespace) -> Status:
    """Collect and check the constraints of each operator, and print what was dropped."""
    dialogue = _dialogue(options) if options.model or options.url or options.local else None
    names = arguments.names("operator", options.ops, operators()) or sorted(operators())
    tests = Checkout(options.checkout).claims(names) if options.checkout else {}
    kept, dropped, done = Counter[str](), Counter[str](), 0
    with closing(tvm_process()) as tvm:
        for number, name in enumerate(names, 1):
            if not (collected := constraints.collect(name, tvm, tests.get(name, ()), dialogue)):
                notices.warn(f"the installed TVM has no operator {name}")
                continue
            found, refusal = collected
            constraint_store.write(options.dir, found)
            done += 1
            kept.update(source for each in found.kept for source in each.sources)
            dropped.update(source for each in found.dropped for source in each.sources)
            counts = f"{len(found.kept)} kept, {len(found.dropped)} dropped"
            counts += f"; the model's reading was {_refusal(refusal)}" if refusal else ""
            notices.say(f"[{number}/{len(names)}] {name}: {counts}{_tokens(dialogue)}")
            reasons: dict[tuple[str, tuple[str, ...]], list[str]] = {}
            for each in found.dropped:
                reasons.setdefault((each.reason, each.sources), []).append(str(each))
            for (reason, sources), facts in reasons.items():
                print(printable(f"{name}: dropped {', '.join(facts)} (from {', '.join(sources)}): {reason}"))
    print(
        printable(
            f"the constraints of {counted(done, 'operator')} are in {constraint_store.folder(options.dir)}"
        )
    )
    for source in sorted(kept + dropped):
        print(f"  {source:<10} {kept[source]:>5,} of {counted(kept[source] + dropped[source], 'claim')} kept")
    if dialogue:
        _print_spending(dialogue)
    return Status.CLEAN if done else Status.CANNOT_JUDGE


def _seeds(options: argparse.Namespace, validator: Validator, seed: int) -> Iterator[Task]:
    names, known = arguments.names("operator", options.ops, operators()), constraint_store.read(options.dir)
    if (missing := [name for name in names if name not in known]) or not known:
        raise UsageError(
            f"{options.dir} has no constraints for {', '.join(missing) or 'any operator'}; "
            "run `aifuzz llm constraints` first"
        )
    return seeds.tasks(validator, [known[name] for name in names or known], options.free_text, seed)


def _patterns(options: argparse.Namespace, validator: Validator, seed: int) -> Iterator[Task]:
    characters = parse_count(options.read)
    docs = PassDocs(Checkout(options.checkout) if options.checkout else None)
    targets = arguments.names("pass", options.passes, docs.passes) or patterns.usual_targets(docs)
    return patterns.tasks(validator, docs, targets, shipped.seeds(), characters, seed)


def _material(options: argparse.Namespace, kind: Any, built_in: Sequence[Any], field: str) -> list[Any]:
    """Return the user's own seeds or patterns that are asked for, or else the shipped ones."""
    noun, given = ("operator", options.ops) if kind is TirSeed else ("pass", options.passes)
    own = llm_store.read(options.dir, kind)
    names = arguments.names(noun, given, {getattr(entry, field) for entry in (*own, *built_in)})
    own, built_in = (
        [x for x in group if not names or getattr(x, field) in names] for group in (own, built_in)
    )
    built_in = built_in if options.shipped or not own else []
    notices.say(f"{_NOUNS[kind]}s: {len(own):,} of your own and {len(built_in):,} shipped")
    return [*own, *built_in]


def _mutants(options: argparse.Namespace, validator: Validator, seed: int) -> Iterator[Task]:
    known = _material(options, TirPattern, shipped.patterns(), "target")
    kernels = _material(options, TirSeed, shipped.seeds(), "operator")
    return mutants.tasks(validator, known, kernels, options.free_text, seed)


def _print_tally(runner: TaskRunner, kind: Any, options: argparse.Namespace) -> None:
    tally = runner.tally
    print(
        printable(
            f"accepted {tally.at_once + tally.repaired:,} of {counted(tally.tasks, _NOUNS[kind])}, "
            f"{tally.repaired:,} of them after a repair; {tally.new:,} new in {llm_store.path_of(options.dir, kind)}"
        )
    )
    if tally.refused:
        print(f"refused: {', '.join(f'{check} {count:,}' for check, count in tally.refused.most_common())}")


def _run_tasks(options: argparse.Namespace) -> Status:
    kind, tasks = {
        "seeds": (TirSeed, _seeds),
        "patterns": (TirPattern, _patterns),
        "mutate": (Mutant, _mutants),
    }[options.step]
    dialogue, count, seed = _dialogue(options), parse_count(options.count), parse_count(options.seed, 0)
    runner = TaskRunner(dialogue, options.dir, kind, seed)
    with closing(Validator()) as validator:
        try:
            for task, outcome in runner.run(itertools.islice(tasks(options, validator, seed), count)):
                repairs = f" after {counted(outcome.repairs, 'repair')}" if outcome.repairs else ""
                said = _refusal(outcome.refusal) if outcome.refusal else f"accepted{repairs}"
                notices.say(f"[{runner.tally.tasks}/{count}] {task.subject}: {said}{_tokens(dialogue)}")
        finally:
            if runner.tally.tasks:
                _print_tally(runner, kind, options)
                _print_spending(dialogue)
            if 0 < runner.tally.tasks < count:
                notices.say("stopped early; what was accepted is kept, and the same command resumes")
    return Status.CLEAN if runner.tally.at_once + runner.tally.repaired else Status.CANNOT_JUDGE


def run(options: argparse.Namespace) -> Status:
    require_format("tir")
    check_writable(options.dir.absolute())
    return _constraints(options) if options.step == "constraints" else _run_tasks(options)
