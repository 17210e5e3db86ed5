"""The cache of answers, `DIR/llm/answers/`. A run resumes by asking again what it has asked before."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..core.errors import UsageError
from ..core.files import write_atomically
from ..core.files.result_directory import ResultDirectory
from ..core.files.versioned import UnreadableFile, Versioned, VersionedReader
from .models.chat import ANSWER_TOKENS, Answer, ChatRequest, Message, Model, digest

SCHEMA = 1
_READER = VersionedReader(SCHEMA, max_bytes=64 * 2**20)


class _AnswerFile(Versioned):
    """The content of one file of the cache."""

    model: str
    #: For a reader who wants to know what was asked.
    messages: tuple[Message, ...]
    answer: Answer


@dataclass
class Spending:
    """Counts the requests that went to the model, and those that the cache has answered."""

    asked: int = 0
    cached: int = 0
    #: Of the answers that were not in the cache.
    prompt_tokens: int = 0
    answer_tokens: int = 0


class Answers:
    """Asks a model only what it has not answered before."""

    def __init__(self, model: Model, directory: Path) -> None:
        self.model = model
        self.spending = Spending()
        self._folder = ResultDirectory(directory).llm_answers

    def _path(self, request: ChatRequest) -> Path:
        return self._folder / f"{digest(self.model.name, self.model.place, request)[:32]}.json"

    def _cached(self, request: ChatRequest) -> Answer | None:
        try:
            return _READER.read_json(self._path(request), _AnswerFile).answer
        except UnreadableFile:
            return None

    def to(self, request: ChatRequest) -> Answer:
        """Return the answer to a request, from the cache or else from the model. Raises `UsageError`."""
        # A whole answer does not depend on the limit of tokens, so it is filed under one limit for all.
        any_limit = replace(request, max_tokens=ANSWER_TOKENS)
        cached = self._cached(any_limit)
        if not cached or cached.cut_off:
            cached = self._cached(request)
        if cached:
            self.spending.cached += 1
            return cached
        answer = self.model.answer(request)
        self.spending.asked += 1
        self.spending.prompt_tokens += answer.prompt_tokens
        self.spending.answer_tokens += answer.answer_tokens
        data = msgspec.json.encode(_AnswerFile(SCHEMA, self.model.name, request.messages, answer))
        try:
            write_atomically(self._path(request if answer.cut_off else any_limit), msgspec.json.format(data))
        except OSError as error:
            raise UsageError(f"cannot write to {self._folder}: {error.strerror}") from error
        return answer
