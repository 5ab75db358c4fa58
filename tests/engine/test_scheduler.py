"""A seeded state machine over the scheduler, its pages and the bank's rows.

It stands in for the model by writing into each page what a key there would depend on.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from same_kernels.interface import PAGE
from same_server.engine.scheduler import Scheduler
from same_server.engine.sequence import UNKNOWN, PackedRoute, PictureSpan, Sequence

PAGES, ROWS, RUNNING, STEP_TOKENS = 7, 2, 4, 24
ROUTES = [None, *(PackedRoute(name, []) for name in "abc")]


def content(sequence, position):
    pictures = [span.digest for span in sequence.pictures if span.start <= position]
    return sequence.route, sequence.tokens[: position + 1], pictures


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scheduler = Scheduler(PAGES, ROWS, RUNNING, STEP_TOKENS)
        self.cache, self.bank, self.open, self.unread = {}, {0: None}, [], []

    @rule(
        route=st.sampled_from(ROUTES),
        shared=st.sampled_from([1, 15, 16, 17, 32, 47]),
        own=st.lists(st.integers(0, 1), max_size=3),
        digest=st.sampled_from(["", "x", "y"]),
        new_tokens=st.integers(1, 40),
    )
    def add(self, route, shared, own, digest, new_tokens):
        tokens = [0] * shared + own
        pictures = (PictureSpan(shared // 2, shared, digest, None),) if digest else ()
        self.open.append(Sequence(tokens, len(tokens) + new_tokens, None, None, route, pictures))
        self.scheduler.add(self.open[-1])

    @precondition(lambda self: self.open)
    @rule(data=st.data())
    def abort(self, data):
        self.finish(data.draw(st.sampled_from(self.open)))

    @rule(count=st.integers(1, 20), overlap=st.booleans())
    def steps(self, count, overlap):
        for _ in range(count):
            step = self.scheduler.schedule()
            # As on a GPU, the last step's tokens may be learned only after this one is planned.
            ended = self.read_back()
            self.run(step)
            for sequence in ended + ([] if overlap else self.read_back()):
                self.finish(sequence)

    def run(self, step):
        self.bank |= step.loads
        assert sum(chunk.end - chunk.start for chunk in step.chunks) <= STEP_TOKENS
        slots = [chunk.sequence.slot for chunk in step.chunks]
        assert slots == sorted(slots)
        for chunk in step.chunks:
            for at in range(chunk.start, chunk.end):
                self.cache[chunk.sequence.pages[at // PAGE], at % PAGE] = content(
                    chunk.sequence, at
                )
        for chunk in step.chunks:
            sequence = chunk.sequence
            assert self.bank[sequence.slot] is sequence.route
            for at in range(chunk.end):
                assert self.cache[sequence.pages[at // PAGE], at % PAGE] == content(sequence, at)
            if chunk.samples:
                sequence.tokens.append(UNKNOWN)
                self.unread.append(sequence)

    def read_back(self):
        unread, self.unread = self.unread, []
        for sequence in unread:
            sequence.tokens[-1] = len(sequence.tokens) % 2
        return [sequence for sequence in unread if len(sequence.tokens) == sequence.max_length]

    def finish(self, sequence):
        self.scheduler.remove(sequence)
        self.open = [other for other in self.open if other is not sequence]

    @invariant()
    def everything_is_accounted_for(self):
        scheduler = self.scheduler
        assert len(scheduler.running) <= RUNNING
        assert {*scheduler.running, *scheduler.waiting} == {*self.open}
        assert scheduler.pages.free == PAGES - len({p for s in self.open for p in s.pages})
        assert scheduler.routes.free == ROWS - len({s.slot for s in self.open} - {0})

    def teardown(self):
        self.steps(50 * len(self.open), overlap=True)
        assert not self.open and self.scheduler.pages.free == PAGES


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    derandomize=True, max_examples=60, stateful_step_count=25, deadline=None
)
