"""Asks a model one question, and tells it what was wrong until its answer is accepted or the repairs run out."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import msgspec

from ..core.messages import clip
from ..core.units import counted
from .answers import Answers
from .models.chat import ANSWER_TOKENS, Answer, ChatRequest, Message, Schema, TooLong, digest
from .validation import ValidationError

#: The checks beside those of `validation`.
ANSWER, DUPLICATE = "answer", "duplicate"
MAX_CHARACTERS = 50_000
_FENCED = re.compile(r"```[\w ]*\r?\n(.*?)(?:```|\Z)", re.DOTALL)
_Result = TypeVar("_Result")


class Question(NamedTuple):
    """What a model is asked, with worked examples and the schema that its answer must have."""

    instructions: str
    #: Each is a question and its answer.
    examples: Sequence[tuple[str, str]]
    text: str
    schema: Schema | None


@dataclass(frozen=True)
class DialogueResult(Generic[_Result]):
    """How a dialogue ended: with what was accepted, or with a refusal."""

    result: _Result | None
    repairs: int
    #: That of the last answer.
    refusal: ValidationError | None = None


@dataclass(frozen=True)
class Dialogue:
    """The settings under which questions are put to one model."""

    answers: Answers
    repairs: int = 2
    max_tokens: int = ANSWER_TOKENS
    temperature: float = 0.7

    def hold(
        self, question: Question, label: str, accept: Callable[[str], _Result]
    ) -> DialogueResult[_Result]:
        """Ask until `accept` takes an answer, and does not raise `ValidationError`. Another `label` gets other answers."""
        opening = [Message("system", question.instructions)]
        for asked, answered in question.examples:
            opening += [Message("user", asked), Message("assistant", answered)]
        messages = opening = [*opening, Message("user", question.text)]
        for repairs in range(self.repairs + 1):
            seed = int(digest(label, repairs)[:7], 16)
            try:
                answer = self.answers.to(
                    ChatRequest(tuple(messages), question.schema, self.max_tokens, self.temperature, seed)
                )
                if final := _beyond_repair(answer):
                    return DialogueResult(None, repairs, final)
                return DialogueResult(accept(self._content(answer)), repairs)
            except TooLong as error:
                return DialogueResult(
                    None, repairs, ValidationError(ANSWER, f"the prompt is too long for the model: {error}")
                )
            except ValidationError as refused:
                refusal = refused
            # Only the latest failure is shown, so that the prompt does not grow.
            messages = [
                *opening,
                Message("assistant", clip(answer.text, 6000).strip() or "(nothing)"),
                Message("user", f"That is refused: {clip(str(refusal), 600)}\nGive a corrected answer."),
            ]
        return DialogueResult(None, self.repairs, refusal)

    def _content(self, answer: Answer) -> str:
        """Return an answer's text without the reasoning, and without the prose around a block of code."""
        text = answer.text.rpartition("</think>")[2].removeprefix("\ufeff")
        if len(text) > MAX_CHARACTERS:
            raise ValidationError(
                ANSWER, f"the answer is longer than the limit of {MAX_CHARACTERS:,} characters"
            )
        if blocks := _FENCED.findall(text):
            text = ([block for block in blocks if "prim_func" in block] or blocks)[-1]
        if not text.strip():
            raise ValidationError(ANSWER, "the answer is empty")
        return text


def _beyond_repair(answer: Answer) -> ValidationError | None:
    """Return the refusal of an answer that would cost as much, and end the same way, if it were asked for again."""
    if answer.refusal:
        return ValidationError(ANSWER, f"the model declined to answer: {answer.refusal}")
    if answer.cut_off:
        limit = f"of {counted(answer.answer_tokens, 'token')}" if answer.answer_tokens else "of tokens"
        return ValidationError(
            ANSWER,
            f"the answer was cut off, at the limit {limit}, which reasoning counts towards; see --max-tokens",
        )
    return None


def decoded(text: str, kind: type[_Result]) -> _Result:
    """Decode an answer, or raise `ValidationError`: not every endpoint enforces a schema."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValidationError(ANSWER, f"the answer is not the JSON that was asked for: {error}") from error


def encoded(answer: object) -> str:
    """Return an answer as the examples in a prompt show it."""
    return json.dumps(msgspec.to_builtins(answer))


def fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"
