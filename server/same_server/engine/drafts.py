"""Guesses how an answer goes on, from those that its route has given before.

A step checks a whole guess at once, and keeps only the tokens that it would have chosen anyway.
"""

from collections import Counter
from collections.abc import Sequence

_MOST_ANSWERS = 128
_LONGEST_ANSWER = 64
_LEAST_CHANCE = 0.4  # that the guess is right so far


class PastAnswers:
    def __init__(self) -> None:
        self._counts: dict[tuple[int, ...], int] = {}  # least recently given first

    def add(self, answer: Sequence[int]) -> None:
        """`answer` includes its end token."""
        if len(key := tuple(answer)) <= _LONGEST_ANSWER:
            self._counts[key] = self._counts.pop(key, 0) + 1
            if len(self._counts) > _MOST_ANSWERS:
                del self._counts[next(iter(self._counts))]

    def guess(self, so_far: Sequence[int], most: int) -> tuple[int, ...]:
        known, start = len(so_far), tuple(so_far)
        rests = {own[known:]: n for own, n in self._counts.items() if own[:known] == start}
        # An answer that has not been seen yet counts as one and a half that have.
        total, guess = sum(rests.values()) + 1.5, tuple[int, ...]()
        while len(guess) < most:
            votes: Counter[int] = Counter()
            for rest, count in rests.items():
                # Nothing follows an end token, so there is no gain in guessing one.
                if len(rest) > len(guess) + 1 and rest[: len(guess)] == guess:
                    votes[rest[len(guess)]] += count
            token, count = votes.most_common(1)[0] if votes else (0, 0)
            if count <= _LEAST_CHANCE * total:
                break
            guess += (token,)
        return guess
