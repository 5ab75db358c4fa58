"""Structured output, enforced token by token with llguidance."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from same_train.errors import InvalidInput
from same_train.models.loading import BaseModel

# One way to space JSON. Given a choice, a small model can write white space for ever.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

Schema = Mapping[str, Any]


class JsonGrammar:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def allowed(self) -> torch.Tensor:
        bias = bytearray(self._matcher.compute_logit_bias())
        return torch.frombuffer(bias, dtype=torch.uint8).bool()

    def accept(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise InvalidInput(f"The schema cannot be enforced: {_first_line(self._matcher)}")

    def copy(self) -> "JsonGrammar":
        return JsonGrammar(self._matcher.deep_copy())


class Grammars:
    def __init__(self, base: BaseModel) -> None:
        self._base = base

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        """It takes a second to build, so that waits for the first schema."""
        return from_tokenizer(self._base.renderer.tokenizer, n_vocab=self._base.shape.vocab)

    def compile(self, forms: Mapping[str, Schema]) -> JsonGrammar:
        """An answer is one of the prefixes of `forms`, and then JSON that fits its schema."""
        options = (f"{json.dumps(p) if p else ''} form_{index}" for index, p in enumerate(forms))
        rules = [f'start: " "? ({" | ".join(options)})'] + [
            f"form_{index}: %json {json.dumps({**schema, 'x-guidance': _SPACING})}"
            for index, schema in enumerate(forms.values())
        ]
        matcher = LLMatcher(self._tokenizer, "\n".join(rules), log_level=0)
        if matcher.is_error():
            raise InvalidInput(f"The schema cannot be enforced: {_first_line(matcher)}")
        return JsonGrammar(matcher)


def _first_line(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:500]
