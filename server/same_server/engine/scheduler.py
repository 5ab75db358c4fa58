"""Decides which tokens each step computes. First come, first served."""

import hashlib
from collections import deque
from dataclasses import dataclass, field, replace

from same_kernels.interface import BASE_ROUTE, PAGE
from same_server.engine.pool import Pool
from same_server.engine.sequence import UNKNOWN, PackedRoute, Sequence


@dataclass(frozen=True)
class Chunk:
    sequence: Sequence
    start: int
    end: int
    samples: bool  # it reaches the sequence's last token
    draft: tuple[int, ...] = ()  # guessed tokens, which run after `end`


@dataclass
class Step:
    chunks: list[Chunk] = field(default_factory=list)
    # Routes to copy into the bank, by row, before the chunks run.
    loads: dict[int, PackedRoute] = field(default_factory=dict)


class Scheduler:
    def __init__(
        self, pages: int, routes: int, max_sequences: int, step_tokens: int, draft_tokens: int = 0
    ) -> None:
        self.pages, self.routes = Pool(pages), Pool(routes)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.preemptions = 0
        self._max_sequences, self._step_tokens = max_sequences, step_tokens
        self._draft_tokens = draft_tokens

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self._stop_running(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def schedule(self) -> Step:
        """Running sequences go first. Prompts share what is left of the step's tokens."""
        step, budget, preemptions = Step(), self._step_tokens, self.preemptions
        index = 0
        while budget and (
            index < len(self.running) or (self.preemptions == preemptions and self._admit(step))
        ):
            sequence = self.running[index]
            index += 1
            end = min(len(sequence.tokens), sequence.computed + budget)
            if len(sequence.tokens) < sequence.max_length and self._grow(sequence):
                step.chunks.append(
                    Chunk(sequence, sequence.computed, end, end == len(sequence.tokens))
                )
                budget -= end - sequence.computed
                self._advance(sequence, end)
        for index, chunk in enumerate(step.chunks if self._draft_tokens else ()):
            if chunk.samples and (draft := self._draft(chunk.sequence, budget)):
                step.chunks[index], budget = replace(chunk, draft=draft), budget - len(draft)
        step.chunks.sort(key=lambda chunk: chunk.sequence.slot)
        return step

    def _draft(self, sequence: Sequence, budget: int) -> tuple[int, ...]:
        """A guess takes only tokens and pages that are left over."""
        if not (sequence.drafts and sequence.route):
            return ()
        length, room = len(sequence.tokens), (len(sequence.pages) + self.pages.free) * PAGE
        most = min(self._draft_tokens, budget, room - length, sequence.max_length - length - 1)
        draft = sequence.route.answers.guess(sequence.tokens[sequence.prompt_length :], most)
        while len(sequence.pages) * PAGE < length + len(draft):
            sequence.pages.append(self.pages.take())
        return draft

    def _admit(self, step: Step) -> bool:
        if not self.waiting or len(self.running) >= self._max_sequences:
            return False
        sequence = self.waiting[0]
        # The last token is always computed: its logits are not cached.
        for index in range((len(sequence.tokens) - 1) // PAGE):
            page = self.pages.share(self._page_key(sequence, index))
            if page is None:
                break
            sequence.pages.append(page)
        if self._missing_pages(sequence) > self.pages.free or not self._seat(sequence, step):
            self._release_pages(sequence)
            return False
        sequence.computed, sequence.labelled = len(sequence.pages) * PAGE, len(sequence.pages)
        if sequence.cached is None:
            sequence.cached = sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _seat(self, sequence: Sequence, step: Step) -> bool:
        """Finds the sequence's route a row of the bank."""
        if sequence.route is None:
            return True
        slot = self.routes.share(sequence.route.key)
        if slot is None:
            if not self.routes.free:
                return False
            slot = self.routes.take()
            self.routes.label(slot, sequence.route.key)
            step.loads[slot] = sequence.route
        sequence.slot = slot
        return True

    def _grow(self, sequence: Sequence) -> bool:
        """Gives it pages for all its tokens. The youngest sequences, itself last, make room."""
        while self._missing_pages(sequence) > self.pages.free:
            youngest = self.running[-1]
            self._stop_running(youngest)
            self.waiting.appendleft(youngest)
            self.preemptions += 1
            if youngest is sequence:
                return False
        sequence.pages += [self.pages.take() for _ in range(self._missing_pages(sequence))]
        return True

    def _advance(self, sequence: Sequence, end: int) -> None:
        # Every layer stores a step's keys before it attends, so even this step may share them.
        known = end - (sequence.tokens[end - 1] == UNKNOWN)
        for index in range(sequence.labelled, known // PAGE):
            self.pages.label(sequence.pages[index], self._page_key(sequence, index))
        sequence.computed, sequence.labelled = end, max(sequence.labelled, known // PAGE)

    def _stop_running(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._release_pages(sequence)
        if sequence.slot != BASE_ROUTE:
            self.routes.release(sequence.slot)
        sequence.slot, sequence.computed = BASE_ROUTE, 0

    def _release_pages(self, sequence: Sequence) -> None:
        # Last page first, so that a prefix outlives what follows it.
        while sequence.pages:
            self.pages.release(sequence.pages.pop())

    @staticmethod
    def _missing_pages(sequence: Sequence) -> int:
        return -(-len(sequence.tokens) // PAGE) - len(sequence.pages)

    @staticmethod
    def _page_key(sequence: Sequence, index: int) -> bytes:
        """Covers all that the page depends on: the route, and every token and picture so far."""
        keys = sequence.page_keys
        while len(keys) <= index:
            start, end = len(keys) * PAGE, (len(keys) + 1) * PAGE
            before = keys[-1] if keys else sequence.route and sequence.route.key
            pictures = [(p.start, p.digest) for p in sequence.pictures if start <= p.start < end]
            content = repr((before, sequence.tokens[start:end], pictures))
            keys.append(hashlib.blake2b(content.encode(), digest_size=16).digest())
        return keys[index]
