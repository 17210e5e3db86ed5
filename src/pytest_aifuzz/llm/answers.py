"""The cache of answers, `DIR/llm/answers/`. A run resumes by asking again what it has asked before."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.files import decode_text, write_atomically
from .models.chat import ANSWER_TOKENS, Answer, Message, Model, Request, digest

SCHEMA = 1
FOLDER = "llm"


class _Stored(msgspec.Struct):
    schema: int
    model: str
    #: For a reader who wants to know what was asked.
    messages: tuple[Message, ...]
    answer: Answer


@dataclass
class Spending:
    asked: int = 0
    cached: int = 0
    #: Of the answers that were not in the cache.
    prompt_tokens: int = 0
    answer_tokens: int = 0


class Answers:
    def __init__(self, model: Model, directory: Path) -> None:
        self.model = model
        self.spending = Spending()
        self._folder = directory / FOLDER / "answers"

    def _path(self, request: Request) -> Path:
        return self._folder / f"{digest(self.model.name, self.model.place, request)[:32]}.json"

    def _cached(self, request: Request) -> Answer | None:
        with suppress(OSError, ValueError, msgspec.MsgspecError, RecursionError):
            stored = msgspec.json.decode(decode_text(self._path(request).read_bytes()), type=_Stored)
            return stored.answer if stored.schema == SCHEMA else None
        return None

    def to(self, request: Request) -> Answer:
        """A whole answer does not depend on the limit of tokens, so it is filed under one limit for all."""
        any_limit = replace(request, max_tokens=ANSWER_TOKENS)
        whole = self._cached(any_limit)
        if cached := whole if whole and not whole.cut_off else self._cached(request):
            self.spending.cached += 1
            return cached
        answer = self.model.answer(request)
        self.spending.asked += 1
        self.spending.prompt_tokens += answer.prompt_tokens
        self.spending.answer_tokens += answer.answer_tokens
        data = msgspec.json.encode(_Stored(SCHEMA, self.model.name, request.messages, answer))
        try:
            write_atomically(self._path(request if answer.cut_off else any_limit), msgspec.json.format(data))
        except OSError as error:
            raise UsageError(f"cannot write to {self._folder}: {error.strerror}") from error
        return answer
