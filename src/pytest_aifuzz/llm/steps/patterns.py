"""Step 3: an analysis model reads about a pass, and says what gives that pass work."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import msgspec

from ...programs.tir import steps
from ...stages.low.tir import shipped
from ...stages.low.tir.edits import Edit
from ...stages.low.tir.pattern import FEATURES, TirPattern
from ...stages.low.tir.seed import TirSeed
from ..dialogue import Question, decoded, encoded
from ..models import chat
from ..prompts import edit_format
from ..prompts.examples import Examples
from ..sources.pass_docs import PassDocs
from ..task_runner import Task, rounds
from ..validation import Validator

_MAX_EDITS = 8
_INSTRUCTIONS = f"""You read about a low-level pass of the TVM compiler. Say in JSON how to edit a plain kernel \
so that the pass has work to do. "precondition" is what the edited block must have, of: {", ".join(FEATURES)}. \
"edits" are applied in order. "configuration" has settings for the compiler. "target" is "gpu" if the pass needs \
GPU threads or shared memory. "by_hand" runs a pass that the default pipeline lacks.
"""


class _Setting(msgspec.Struct):
    """One entry of the compiler's configuration, in a model's answer."""

    key: str
    value: bool | int


class _Extracted(msgspec.Struct):
    """A model's answer, as `_INSTRUCTIONS` describes it."""

    precondition: list[str]
    edits: list[Edit]
    configuration: list[_Setting]
    target: Literal["cpu", "gpu"]
    by_hand: bool = False


def _settings(target: str) -> list[str]:
    """Return the keys that a model may set: the fields of the pass's own table, and the switches."""
    own = [
        f"{key}.{field}" for key, fields in steps.CONFIG.items() if key.endswith(target) for field in fields
    ]
    return [*own, *(key for key, fields in steps.CONFIG.items() if not fields and ".disable_" not in key)]


def _schema(target: str) -> chat.Schema:
    """Return the schema of `_Extracted`, with the settings that suit this pass."""
    value = {"anyOf": [{"type": "boolean"}, chat.one_of(0, 1, 2, 4, 8, 16, 64)]}
    return chat.record(
        precondition=chat.array(chat.one_of(*FEATURES), 3),
        edits=edit_format.schema(_MAX_EDITS, 0),
        configuration=chat.array(chat.record(key=chat.one_of(*_settings(target)), value=value), 3),
        target=chat.one_of("cpu", "gpu"),
        by_hand={"type": "boolean"},
    )


def _written(pattern: TirPattern) -> str:
    """Return a pattern as a model should answer. The examples have no configuration."""
    return encoded(
        {
            "precondition": pattern.requires,
            "edits": edit_format.written(pattern.edits),
            "configuration": [],
            "target": "gpu" if pattern.targets[0] in steps.GPU_TARGETS else "cpu",
            "by_hand": bool(pattern.passes),
        }
    )


def _config(settings: Sequence[_Setting]) -> steps.Config:
    """Return a model's settings with the dotted keys of tables nested."""
    config: dict[str, Any] = {}
    for setting in settings:
        table, _, field = setting.key.rpartition(".")
        if steps.CONFIG.get(table) and isinstance(config.setdefault(table, {}), dict):
            config[table][field] = setting.value
        else:
            config[setting.key] = bool(setting.value)
    return config


def _accept(
    validator: Validator, seeds: Sequence[TirSeed], target: str, text: str, name: str, model: str
) -> TirPattern:
    """Return an answer as a pattern, if it makes its pass fire on one of the seeds. Raise `ValidationError`."""
    extracted = decoded(text, _Extracted)
    pattern = TirPattern(
        name=name,
        target=target,
        requires=tuple(dict.fromkeys(extracted.precondition)),
        edits=tuple(extracted.edits),
        config=_config(extracted.configuration),
        passes=(target,) if extracted.by_hand and target in steps.PASSES else (),
        targets=steps.GPU_TARGETS if extracted.target == "gpu" else steps.CPU_TARGETS,
        model=model,
    )
    validator.pattern(pattern, seeds)
    return pattern


def usual_targets(docs: PassDocs) -> list[str]:
    """Return the passes that a shipped pattern aims at. No edit is known to give the others work."""
    return sorted({pattern.target for pattern in shipped.patterns()} & set(docs.passes))


def tasks(
    validator: Validator,
    docs: PassDocs,
    targets: Sequence[str],
    seeds: Sequence[TirSeed],
    characters: int,
    seed: int,
) -> Iterator[Task]:
    """Yield tasks without end. `seeds` are those to try a pattern on, and `characters` the most to read about a pass."""
    examples = Examples(validator)

    def task(target: str, _: random.Random) -> Task:
        shots = [
            (f"Pass: {each.pattern.target}\n{docs.summary(each.pattern.target)}", _written(each.pattern))
            for each in examples.besides(target, 3)
        ]
        text = f"Pass: {target}\n{docs.page(target, characters)}"
        if own := [key for key in _settings(target) if f".{target}." in key]:
            text += f"\nIts settings: {', '.join(own)}"
        question = Question(_INSTRUCTIONS + edit_format.describe_edits(), shots, text, _schema(target))
        return Task(target, question, partial(_accept, validator, seeds, target))

    return rounds(targets, task, seed)
