"""The one renderer: a conversation to tokens, for training and for serving."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from same_train.chat import Conversation, Message, Picture, pictures_in
from same_train.errors import ContextTooLong, InvalidInput
from same_train.models.family import Family

_MOST_FORMS = 256


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    # Each picture, by the first of the positions that its features fill.
    pictures: dict[int, Picture]
    # The positions of the tokens that training teaches: answers and their end tokens.
    answers: list[int]
    # Those of them where the target is several tokens, with the share of each.
    soft: dict[int, dict[int, float]] = field(default_factory=dict)

    @property
    def answer_tokens(self) -> tuple[int, ...]:
        return tuple(self.tokens[position] for position in self.answers)


class Renderer:
    """Uses the model's own chat template and tokenizer. Safe to share between threads.

    The template only ever sees placeholders for what users typed. Its special tokens are then
    renamed to secret aliases, which are all that the tokenizer treats as special. So a typed
    `</s>` or `<image>` stays text.
    """

    def __init__(self, family: Family, context: int) -> None:
        processor = family.processor
        if not processor.chat_template:
            raise InvalidInput("The model has no chat template.")
        self.context = context
        self.tokenizer = processor.tokenizer
        self.picture_tokens = family.picture_tokens
        self.end_token: int = self.tokenizer.eos_token_id
        self._template = processor.chat_template
        self._picture, self._picture_id = processor.image_token, family.config.image_token_id
        self._framed_picture = self._picture.join(family.picture_frame())
        self._secret = secrets.token_hex(8)

        self._encoder = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        self._encoder.no_padding()
        self._encoder.no_truncation()
        self._encoder.add_special_tokens([self._picture])
        self._encoder.encode_special_tokens = True
        added = self._encoder.get_added_tokens_decoder()
        specials = {token.content: number for number, token in added.items() if token.special}
        self._aliases = {text: f"<{self._secret}={number}>" for text, number in specials.items()}
        self._encoder.add_tokens([AddedToken(a, normalized=False) for a in self._aliases.values()])
        self._real_ids = {
            self._encoder.token_to_id(self._aliases[text]): number
            for text, number in specials.items()
        }
        self._special = re.compile("|".join(map(re.escape, sorted(specials, key=len)[::-1])))
        self._lengths: dict[object, int] = {}
        self._longest_token = max(map(len, self.tokenizer.backend_tokenizer.get_vocab()))

    def question(self, conversation: Conversation) -> Prompt:
        """Ends where the model's next answer begins, and leaves room for one token of it."""
        return self._render(conversation, open_answer=True)

    def example(self, conversation: Conversation) -> Prompt:
        """Ends with the last supervised token."""
        whole = self._render(conversation, open_answer=False)
        if not whole.answers:
            raise InvalidInput("There is no answer to learn from.")
        end = whole.answers[-1] + 1
        pictures = {start: picture for start, picture in whole.pictures.items() if start < end}
        return Prompt(whole.tokens[:end], pictures, whole.answers)

    def check(self, conversation: Conversation) -> None:
        """Refuses what `example` would, and seldom needs to render.

        A token is at least a byte, so a conversation fits if its bytes do, beside the whole of
        another that has the same turns and parts.
        """
        form = tuple((m.role, m.supervised, *map(type, m.parts)) for m in conversation)
        typed = sum(len(message.text.encode()) + len(message.parts) for message in conversation)
        if typed + self._lengths.get(form, self.context) > self.context:
            self.example(conversation)
            if len(self._lengths) < _MOST_FORMS and form not in self._lengths:
                self._lengths[form] = len(self._render(conversation, open_answer=False).tokens)

    def plain(self, text: str) -> list[int]:
        """The tokens of `text` alone."""
        return self._encoder.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def _render(self, conversation: Conversation, open_answer: bool) -> Prompt:
        pictures = pictures_in(conversation)
        typed = sum(len(message.text) for message in conversation)
        fewest = typed // self._longest_token + len(pictures) * self.picture_tokens
        if fewest > 2 * self.context:
            raise self._too_long(f"at least {fewest}")
        text, spans = self._text(conversation, open_answer)
        has_start = text.startswith(self._aliases.get(self.tokenizer.bos_token, self._secret))
        encoding = self._encoder.encode_batch([text], add_special_tokens=not has_start)[0]

        prompt, remaining = Prompt([], {}, []), iter(pictures)
        for number, (first, end) in zip(encoding.ids, encoding.offsets, strict=True):
            token = self._real_ids.get(number, number)
            while spans and spans[0][1] <= first:
                del spans[0]
            if token == self._picture_id:
                prompt.pictures[len(prompt.tokens)] = next(remaining)
                prompt.tokens.extend([token] * self.picture_tokens)
                continue
            if spans and end > spans[0][0] and not open_answer:
                prompt.answers.append(len(prompt.tokens))
            prompt.tokens.append(token)
        if len(prompt.tokens) + open_answer > self.context:
            raise self._too_long(str(len(prompt.tokens)))
        return prompt

    def _text(self, conversation: Conversation, open_answer: bool) -> tuple[str, list[Any]]:
        """The prompt's text, and the character spans of its supervised answers."""
        typed: list[tuple[Message, str, bool]] = []
        messages = []
        for message in conversation:
            content, parts = [], list(_joined_parts(message))
            for index, part in enumerate(parts):
                if isinstance(part, Picture):
                    content.append({"type": "image"})
                else:
                    content.append({"type": "text", "text": f"<{self._secret}:{len(typed)}>"})
                    typed.append((message, part, index == len(parts) - 1))
            messages.append({"role": message.role, "content": content})
        (markup,), _ = render_jinja_template(
            conversations=[messages],
            chat_template=self._template,
            add_generation_prompt=open_answer,
            **self.tokenizer.special_tokens_map,
        )
        markup = markup.replace(self._picture, self._framed_picture)
        markup = self._special.sub(lambda match: self._aliases[match[0]], markup)
        text, *rest = re.split(f"<{self._secret}:([0-9]+)>", markup)
        if len(rest) != 2 * len(typed):
            raise InvalidInput("The model's chat template leaves out one of these messages.")

        spans, end_token = [], self._aliases[self.tokenizer.eos_token]
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            message, part, is_last = typed[int(number)]
            # The space after "Assistant:" is the model's to write.
            start = len(text) - text.endswith(" ")
            text += part
            if message.role == "assistant" and is_last:
                # LLaVA's template does not end its answers; the model was trained to.
                text, following = text + end_token, following.removeprefix(end_token)
            if message.role == "assistant" and message.supervised:
                spans.append((start, len(text)))
            text += following
        return text, spans

    def _too_long(self, tokens: str) -> ContextTooLong:
        return ContextTooLong(
            f"This model's maximum context length is {self.context} tokens, answer included. "
            f"These messages have {tokens}.",
            param="messages",
        )


def _joined_parts(message: Message) -> Iterator[str | Picture]:
    for is_text, run in groupby(message.parts or ("",), lambda part: isinstance(part, str)):
        parts = list(run)
        yield from ["\n".join(map(str, parts))] if is_text else parts
