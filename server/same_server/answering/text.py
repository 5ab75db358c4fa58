"""Tokens to text, a piece at a time."""

from collections import deque
from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from same_server.engine.sequence import Token


class Detokeniser:
    """Releases only whole characters, and nothing that may yet turn out to start a stop string."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self.stopped = False
        self._tokenizer, self._stream = tokenizer, DecodeStream(skip_special_tokens=True)
        self._stops = [stop for stop in stops if stop]
        self._held, self._released = "", 0
        self._opening = True
        # Each token not yet released, with where its text ends. None: inside a character.
        self._tokens: deque[tuple[Token, int | None]] = deque()

    def add(self, token: Token) -> tuple[str, list[Token]]:
        """The text that is now safe to show, and the tokens that it completes."""
        piece = self._stream.step(self._tokenizer, token.id) or ""
        end = None
        if piece:
            # An answer's first token carries the space that follows "Assistant:".
            self._held += piece.removeprefix(" ") if self._opening else piece
            self._opening, end = False, self._released + len(self._held)
        self._tokens.append((token, end))

        found = [at for stop in self._stops if (at := self._held.find(stop)) >= 0]
        self.stopped = bool(found)
        safe = min(found) if found else len(self._held) if token.finish else self._unambiguous()
        text, self._held = self._held[:safe], self._held[safe:]
        self._released += safe
        shown = [
            i for i, (_, at) in enumerate(self._tokens) if at is not None and at <= self._released
        ]
        return text, [self._tokens.popleft()[0] for _ in range(shown[-1] + 1 if shown else 0)]

    def _unambiguous(self) -> int:
        for start in range(len(self._held)):
            if any(stop.startswith(self._held[start:]) for stop in self._stops):
                return start
        return len(self._held)
