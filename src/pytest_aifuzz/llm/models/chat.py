"""Defines what is asked of a model and what comes back, and builds the JSON schemas of answers."""

from __future__ import annotations

import hashlib
from importlib import util
from typing import Any, Protocol

import msgspec

from ...core.installation.extras import missing

#: A JSON schema. Ours keep to what OpenAI's strict mode, llama.cpp and llguidance all enforce.
Schema = dict[str, Any]
#: The tokens that any of our answers fits in.
ANSWER_TOKENS = 2048
#: The tokens that an answer may take together with the model's reasoning, which endpoints count as part of it.
REASONING_TOKENS = 32_768


class Message(msgspec.Struct, frozen=True):
    """One turn of a chat."""

    role: str
    content: str


class ChatRequest(msgspec.Struct, frozen=True):
    """All that an answer depends on, besides the model."""

    messages: tuple[Message, ...]
    #: None asks for free text.
    schema: Schema | None
    max_tokens: int
    temperature: float
    seed: int


class Answer(msgspec.Struct, frozen=True):
    """What a model has said, and what that cost."""

    text: str
    #: It met the limit of tokens.
    cut_off: bool = False
    prompt_tokens: int = 0
    answer_tokens: int = 0
    #: Why the model, or a filter in front of it, declined to answer.
    refusal: str = ""


class TooLong(Exception):
    """This request does not fit the model's context. Others may."""


class Model(Protocol):
    """A language model that answers chat requests."""

    #: What entries record.
    name: str
    #: With the name, it tells this model's answers from those of any other.
    place: str

    def answer(self, request: ChatRequest) -> Answer:
        """Return the model's answer. Raise `TooLong`, `UsageError` if the user can mend the cause, or `HarnessError`."""


def digest(*parts: object) -> str:
    """Return the SHA-256 of the parts as JSON."""
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()


def require(*modules: str) -> None:
    """Raise an error that says what to install, if one of these modules is missing."""
    for module in modules:
        if util.find_spec(module) is None:
            raise missing(module, module)


def record(**fields: Schema) -> Schema:
    """Return the schema of an object with exactly these fields."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def array(items: Schema, most: int, least: int = 0) -> Schema:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def one_of(*choices: str | int) -> Schema:
    return {"type": "integer" if isinstance(choices[0], int) else "string", "enum": list(choices)}


def matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^{pattern}$"}
