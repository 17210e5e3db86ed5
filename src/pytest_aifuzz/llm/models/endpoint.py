"""Asks a model behind an OpenAI-compatible endpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from ...core import notices
from ...core.errors import HarnessError, UsageError
from ...core.messages import clip
from ...core.units import counted, format_duration
from . import limits
from .chat import ANSWER_TOKENS, Answer, ChatRequest, TooLong, require

KEY = "AIFUZZ_LLM_KEY"
MAX_BYTES = 2**21
#: A shorter key is a placeholder, which an answer may well contain by chance.
_SHORTEST_SECRET = 8
#: Some models refuse these, and name them in their error.
_OPTIONAL = ("max_tokens", "temperature", "seed", "response_format")
#: The reasons for finishing, and the codes of errors, with which a model or a filter declines a prompt.
_DECLINED = ("content_filter", "content_policy_violation", "invalid_prompt", "refusal")
#: The client does not try again if it is asked to wait for more seconds than this.
_LONGEST_WAIT = 120
_YEAR = 366 * 86400


class _Message(msgspec.Struct):
    """The message of a choice. This and the next structs are the parts of a chat completion that we read."""

    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    """One of the answers in a completion."""

    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    """The tokens that a completion cost."""

    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Completion(msgspec.Struct):
    """The body of a successful reply."""

    choices: list[_Choice]
    usage: _Usage | None = None


class _Rejection(NamedTuple):
    """A reply with the status of an error."""

    status: int
    #: Its message, without the key.
    text: str
    code: object
    #: The seconds after which it allows another attempt.
    wait: float


def _checked_url(url: str) -> str:
    """Return the base of an API, or raise `UsageError`. The message never repeats the URL, which may hold a secret."""
    try:
        parts = urlsplit(url := url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise UsageError("--url takes the base of an API, such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError(f"--url must have no password and no query; put the key in the variable {KEY}")
    return url.rstrip("/").removesuffix("/chat/completions")


@contextmanager
def _without_ambient_settings() -> Iterator[None]:
    """Hide the `OPENAI_` variables. With them the client would send OpenAI's keys to any endpoint, and log requests."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Endpoint:
    """A `Model` that is reached over HTTP. It adapts its requests to what the endpoint refuses."""

    def __init__(
        self, name: str, url: str, timeout: float, retries: int, may_lower_limit: bool = False
    ) -> None:
        """Takes the key out of the environment, so that no child process has it.

        With `may_lower_limit`, a limit of tokens that the endpoint finds too large is halved until it fits.
        """
        require("openai")
        self.name, self.place = name, _checked_url(url)
        self._timeout, self._retries = timeout, retries
        self._key = os.environ.pop(KEY, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise UsageError(f"the key in {KEY} has a space, or a character that is not ASCII")
        self._refused: set[str] = set()
        self._may_lower_limit = may_lower_limit
        #: The limit of tokens that the endpoint has taken, after it refused a larger one.
        self._lowered_limit: int | None = None
        self._attempts = 0

    @cached_property
    def _client(self) -> Any:
        with _without_ambient_settings():
            import openai

            return openai.OpenAI(
                base_url=self.place,
                api_key=self._key or "none",
                timeout=self._timeout,
                max_retries=self._retries,
                on_retry=self._announce_retry,
                # A redirect would lead to a host that the user has not named.
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            )

    def _announce_retry(self, retry: Any) -> None:
        self._attempts += 1
        problem = f"answered with status {retry.status_code}" if retry.status_code else "did not answer"
        notices.say(f"{self.place} {problem}; trying again in {format_duration(retry.planned_delay)}")

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def _arguments(self, request: ChatRequest) -> dict[str, Any]:
        """Return the options of a request, without those that the endpoint has refused before."""
        arguments: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed}
        limit_name = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        arguments[limit_name] = request.max_tokens
        if request.schema:
            form = {"name": "answer", "strict": True, "schema": request.schema}
            arguments["response_format"] = {"type": "json_schema", "json_schema": form}
        return {name: value for name, value in arguments.items() if name not in self._refused}

    def answer(self, request: ChatRequest) -> Answer:
        """Send the request, and again with a lower limit or without a parameter if the endpoint refuses that."""
        limit = first_limit = self._lowered_limit or request.max_tokens
        while isinstance(reply := self._send(replace(request, max_tokens=limit)), _Rejection):
            if reply.code in _DECLINED:
                return Answer("", refusal=clip(reply.text, 300) or str(reply.code))
            if self._is_limit_too_large(reply, limit):
                limit = self._lower(reply, limit)
            elif not self._leave_out_parameter(reply, request):
                raise self._error(reply)
        if limit < first_limit:
            notices.warn(
                f"{self.name} refuses a max_tokens of {first_limit:,} as too large, so {limit:,} is used"
            )
            self._lowered_limit = limit
        return reply

    def _attempts_text(self) -> str:
        return f"({counted(self._attempts, 'attempt')})"

    def _send(self, request: ChatRequest) -> Answer | _Rejection:
        """Send one request, which the client retries. Raise `HarnessError` if no reply comes."""
        create, arguments = self._client.chat.completions.with_raw_response.create, self._arguments(request)
        import openai

        self._attempts = 1
        try:
            reply = create(model=self.name, messages=msgspec.to_builtins(request.messages), **arguments)
        except openai.APITimeoutError:
            raise HarnessError(
                f"{self.place} did not answer within {format_duration(self._timeout)} {self._attempts_text()}; see --timeout"
            ) from None
        except openai.APIConnectionError as error:
            cause = clip(self._without_key(str(error.__cause__ or error)), 300)
            raise HarnessError(f"cannot reach {self.place} {self._attempts_text()}: {cause}") from None
        except openai.APIStatusError as error:
            body = error.body if isinstance(error.body, dict) else {"message": error.body or ""}
            text = self._without_key(str(body.get("message", body)))
            wait = limits.requested_wait(error.response.headers)
            return _Rejection(error.status_code, text, body.get("code"), wait)
        return self._read(reply.content)

    def _is_limit_too_large(self, rejection: _Rejection, limit: int) -> bool:
        """Return whether a smaller limit of tokens might be accepted."""
        # A request that alone is over the tokens per minute gets 413 or 429, and waiting does not help it.
        over_quota = rejection.status == 429 and "too large" in rejection.text
        is_about_request = over_quota or rejection.status in (400, 413, 422)
        return is_about_request and limits.blames_token_limit(rejection.text, limit)

    def _lower(self, rejection: _Rejection, limit: int) -> int:
        """Return the next limit of tokens to try. If there is none, raise the error that names the cause."""
        if self._may_lower_limit and limit > ANSWER_TOKENS:
            return limit // 2
        text = clip(rejection.text, 300)
        if limit < (context := limits.context_size(rejection.text)):
            raise TooLong(f"it leaves no room for a --max-tokens of {limit:,} in a context of {context:,}")
        raise UsageError(
            f"a --max-tokens of {limit:,} is too large for {self.name}; give a smaller one: {text}"
        )

    def _leave_out_parameter(self, rejection: _Rejection, request: ChatRequest) -> bool:
        """Return whether the error names an optional parameter, which is then not sent again."""
        if rejection.status not in (400, 422) or limits.blames_context(rejection.text):
            return False
        for name in _OPTIONAL:
            if name in self._arguments(request) and re.search(rf"\b{name}\b", rejection.text):
                instead = "max_completion_tokens is sent" if name == "max_tokens" else "that is left out"
                notices.warn(f"{self.name} refuses {name}, so {instead}: {clip(rejection.text, 200)}")
                self._refused.add(name)
                return True
        return False

    def _error(self, rejection: _Rejection) -> Exception:
        """Return the error to raise for a rejection that no change to the request avoids."""
        status, text = rejection.status, clip(rejection.text, 300)
        said = f"{self.place} answered with status {status}"
        if status in (401, 403):  # Its text may quote a part of the key.
            return UsageError(f"{said}: " + (f"it refuses the key in {KEY}" if self._key else f"set {KEY}"))
        if status in (408, 409, 429) or status >= 500:
            if rejection.wait > _LONGEST_WAIT:
                wait = format_duration(rejection.wait) if rejection.wait < _YEAR else "over a year"
                return HarnessError(
                    f"{said} {self._attempts_text()}, and its Retry-After asks for a wait of {wait}; "
                    f"run the command again after that: {text}"
                )
            return HarnessError(f"{said} {self._attempts_text()}: {text}")
        if status == 413 or limits.blames_context(rejection.text):
            return TooLong(text)
        hint = "redirects are not followed" if status < 400 else text
        return UsageError(f"{said}; check --url and --model: {hint}")

    def _read(self, data: bytes) -> Answer:
        """Decode a successful reply, and take the key out of its text."""
        try:
            if len(data) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
            if not (completion := msgspec.json.decode(data, type=_Completion)).choices:
                raise ValueError("it has no choices")
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise HarnessError(f"the reply of {self.place} is no chat completion: {error}") from None
        choice, usage = completion.choices[0], completion.usage or _Usage()
        text = choice.message.content or ""
        if len(self._key) >= _SHORTEST_SECRET:
            text = self._without_key(text)
        refusal = clip(self._without_key(choice.message.refusal or "").strip(), 300)
        if not refusal and choice.finish_reason in _DECLINED:
            refusal = f"it finished with the reason {choice.finish_reason}"
        cut_off = choice.finish_reason == "length"
        return Answer(text, cut_off, usage.prompt_tokens, usage.completion_tokens, refusal)
