"""Tokens to text, a piece at a time."""

import codecs
import re
from collections import deque
from collections.abc import Sequence

from tokenizers import Tokenizer, decoders
from transformers.convert_slow_tokenizer import bytes_to_unicode

from same_server.engine.sequence import Token


def token_bytes(tokenizer: Tokenizer, vocab: int) -> list[bytes]:
    """What each token adds to an answer. Special and unused ones add nothing.

    The tokenizer's own decoder gives only text, and garbles a whole run of bytes for one bad one.
    """
    byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
    to_latin = {ord(letter): byte for byte, letter in bytes_to_unicode().items()}
    added = tokenizer.get_added_tokens_decoder()

    def spell(token: int) -> bytes:
        text = tokenizer.id_to_token(token) or ""
        if token in added:
            return b"" if added[token].special else text.encode()
        if byte_level:
            return text.translate(to_latin).encode("latin-1")
        if re.fullmatch("<0x[0-9A-F]{2}>", text):
            return bytes.fromhex(text[3:5])
        return text.replace("▁", " ").encode()

    return [spell(token) for token in range(vocab)]


class Detokeniser:
    """Releases only whole characters, and nothing that may yet turn out to start a stop string."""

    def __init__(self, spellings: Sequence[bytes], stops: Sequence[str]) -> None:
        self.stopped = False
        self._spellings, self._stops = spellings, [stop for stop in stops if stop]
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held, self._released = "", 0
        # An answer's first token carries the space that follows "Assistant:".
        self._opening = b" "
        # Each token not yet released, with the length of text that covers it.
        self._tokens: deque[tuple[Token, int]] = deque()

    def add(self, token: Token) -> tuple[str, list[Token]]:
        """The text that is now safe to show, and the tokens that it completes."""
        if data := self._spellings[token.id]:
            self._held += self._decoder.decode(data.removeprefix(self._opening))
            self._opening, inside_character = b"", bool(self._decoder.getstate()[0])
            self._tokens.append((token, self._released + len(self._held) + inside_character))

        found = [at for stop in self._stops if (at := self._held.find(stop)) >= 0]
        self.stopped = bool(found)
        safe = min(found) if found else len(self._held) if token.finish else self._unambiguous()
        text, self._held = self._held[:safe], self._held[safe:]
        self._released += safe
        shown = []
        while self._tokens and self._tokens[0][1] <= self._released:
            shown.append(self._tokens.popleft()[0])
        return text, shown

    def _unambiguous(self) -> int:
        for start in range(len(self._held) if self._stops else 0):
            if any(stop.startswith(self._held[start:]) for stop in self._stops):
                return start
        return len(self._held)
