"""Runs a Hugging Face model in this process. llguidance holds it to a schema."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...core import notices
from ...core.errors import HarnessError, UsageError
from ...core.messages import headline
from .chat import Answer, ChatRequest, Schema, TooLong, require

#: Neither pickles nor code.
_FILES = ["*.safetensors", "*.json", "*.txt", "*.jinja", "*.model"]
#: As the examples in prompts are written. With free white space a small model may never end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
#: Tokens that are less likely than this, relative to the likeliest, are never drawn.
_MIN_P = 0.05


class LocalModel:
    """A `Model` whose weights are on this machine, or are downloaded to it."""

    def __init__(self, name: str) -> None:
        """`name` is a folder, or a model of the hub. It is loaded for the first answer."""
        require("torch", "transformers", "llguidance")
        self._given = name
        folder = Path(name).resolve()
        self.name, self.place = (folder.name, str(folder)) if os.path.isdir(name) else (name, "")

    @cached_property
    def _decoder(self) -> _Decoder:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        notices.say(f"loading {self._given}")
        try:
            return _Decoder(self.place or _download(self.name))
        except Exception as error:
            raise UsageError(f"cannot load the model {self._given}: {headline(error)}") from error

    def answer(self, request: ChatRequest) -> Answer:
        try:
            return self._decoder.answer(request)
        except (RuntimeError, MemoryError) as error:
            raise HarnessError(f"{self.name} failed: {headline(error)}") from error


def _download(name: str) -> str:
    """Fetch a model's safe files, and return their folder.

    Given only a name, and a model without safetensors, transformers would ask a web service to convert the weights.
    """
    import huggingface_hub

    return str(huggingface_hub.snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))


class _Decoder:
    """Samples answers token by token.

    The `generate` of transformers can neither skip the tokens that a schema forces, nor keep what two prompts
    share.
    """

    def __init__(self, folder: str) -> None:
        import llguidance.hf
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        safe = {"trust_remote_code": False, "local_files_only": True}
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, dtype="float32" if device == "cpu" else "auto", **safe
        ).to(device)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safe)
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template; name an instruction-tuned model")
        ends = self._model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        config = self._model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", 2**31)
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=config.vocab_size)
        #: The model's keys and values, and the tokens that they stand for.
        self._past: Any = None
        self._seen: list[int] = []

    def answer(self, request: ChatRequest) -> Answer:
        """Return the answer, cut off at the limit of tokens. Raise `TooLong` if the prompt fills the context."""
        text = self._tokenizer.apply_chat_template(
            msgspec.to_builtins(request.messages), add_generation_prompt=True, tokenize=False
        )
        prompt = self._tokenizer.encode(text, add_special_tokens=False)
        if (room := min(request.max_tokens, self._context - len(prompt))) < 1:
            raise TooLong(f"it has {len(prompt):,} tokens, and the model takes {self._context:,}")
        tokens: list[int] = []
        for token in self._continuation(prompt, request):
            if len(tokens) == room:
                return Answer(self._tokenizer.decode(tokens), True, len(prompt), room)
            tokens.append(token)
        return Answer(self._tokenizer.decode(tokens), False, len(prompt), len(tokens))

    def _matcher(self, schema: Schema) -> Any:
        from llguidance import LLMatcher

        return LLMatcher(self._vocabulary, LLMatcher.grammar_from_json_schema(schema, _LAYOUT), log_level=0)

    def _continuation(self, prompt: list[int], request: ChatRequest) -> Iterator[int]:
        """Yield the tokens of the answer. Those that the schema forces are not asked of the model."""
        matcher = self._matcher(request.schema) if request.schema else None
        rng, tokens = np.random.default_rng(request.seed), list(prompt)
        self._rewind(prompt)
        while not (matcher and matcher.is_stopped()):
            forced = matcher.compute_ff_tokens() if matcher else []
            new = forced or [self._sample(tokens, matcher, request.temperature, rng)]
            if new[0] in self._ends:
                break
            if matcher:
                matcher.consume_tokens(new)
            tokens += new
            yield from new
        if matcher and matcher.is_error():
            raise RuntimeError(matcher.get_error())

    def _sample(self, tokens: list[int], matcher: Any, temperature: float, rng: np.random.Generator) -> int:
        """Draw the next token, among those that the matcher allows if there is one."""
        logits = self._logits(tokens)
        if matcher:
            allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)]
            logits[allowed == 0] = -np.inf
        weights = np.exp((logits - logits.max()) / max(temperature, 1e-6))
        weights[weights < _MIN_P] = 0
        return int(rng.choice(len(weights), p=weights / weights.sum()))

    def _rewind(self, prompt: list[int]) -> None:
        """Forget all but what the last prompt has in common with this one."""
        pairs = enumerate(zip(self._seen, prompt[:-1], strict=False))
        shared = next((i for i, (a, b) in pairs if a != b), min(len(self._seen), len(prompt) - 1))
        try:
            if shared < len(self._seen):
                self._past.crop(shared - len(self._seen))
        except (RuntimeError, ValueError, AttributeError):  # Sliding windows and recurrent states.
            self._past, shared = None, 0
        del self._seen[shared:]

    def _logits(self, tokens: list[int]) -> Any:
        """Return the logits of the next token. The model runs only on the tokens that it has not seen."""
        import torch

        new = torch.tensor([tokens[len(self._seen) :]], device=self._model.device)
        with torch.inference_mode():
            output = self._model(input_ids=new, cache=self._past, use_cache=True, logits_to_keep=1)
        self._past = getattr(output, "cache", None)
        self._seen = [] if self._past is None else list(tokens)
        return output.logits[0, -1].double().cpu().numpy()
