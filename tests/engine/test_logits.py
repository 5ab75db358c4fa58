"""The engine's logits against transformers', with the same experts attached through peft."""

import pytest
import torch

from backends import BACKENDS
from rigs import packed_route, reference_logits, sequence_of
from same_kernels.interface import PAGE
from same_server.engine.capacity import Capacity
from same_server.engine.runner import Runner
from same_server.engine.scheduler import Scheduler
from same_train.chat import Message
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from tiny_models import picture

SQUARE = (70, 70)
# Each conversation with the seed of its route. None is the base model.
REQUESTS = [
    ([Message("user", (picture(1, SQUARE), "What is in this picture, and where?"))], 1),
    ([Message("user", ("Hi",))], None),
    ([Message("user", (picture(2, SQUARE), picture(3, SQUARE), "Which is red?"))], 2),
    ([Message("user", ("one two three four five six seven eight nine ten",))], 1),
]
FORCED = [300, 41, 277]


class Rig:
    def __init__(self, folder, backend):
        make, self.tolerance = BACKENDS[backend]
        self.folder = folder
        self.base, weights = load_model(ModelOptions(model=str(folder)), make())
        self.runner = Runner(self.base, weights, Capacity(4, 256, 2, 40 * PAGE))

    def scheduler(self, step_tokens):
        return Scheduler(self.runner.pages, 2, 4, step_tokens)

    @torch.inference_mode()
    def run(self, requests, scheduler):
        """Feeds each request the forced tokens, and gives the logits before and after each."""
        logits = {}
        for conversation, seed in requests:
            prompt = self.base.renderer.question(conversation)
            route, encode = packed_route(self.base, seed), self.runner.encode_picture
            sequence = sequence_of(self.base, prompt, encode, route, len(FORCED) + 1)
            scheduler.add(sequence)
            logits[sequence] = []
        while chunks := (step := scheduler.schedule()).chunks:
            sampling = [chunk.sequence for chunk in chunks if chunk.samples]
            for sequence, row in zip(sampling, self.runner.logits(step), strict=True):
                logits[sequence].append(row.float().cpu())
                if len(logits[sequence]) > len(FORCED):
                    scheduler.remove(sequence)
                else:
                    sequence.tokens.append(FORCED[len(logits[sequence]) - 1])
        return {sequence: torch.stack(rows) for sequence, rows in logits.items()}

    def expected(self, conversation, seed):
        prompt = self.base.renderer.question(conversation)
        pictures = list(prompt.pictures.values())
        every = reference_logits(self.folder, self.base, prompt.tokens + FORCED, pictures, seed)
        return every[-len(FORCED) - 1 :]

    def check(self, requests, scheduler):
        results = self.run(requests, scheduler)
        for request, logits in zip(requests, results.values(), strict=True):
            expected = self.expected(*request)
            assert (logits - expected).abs().max() < self.tolerance * expected.abs().max()
        return list(results)


@pytest.fixture(
    scope="module", params=[(f, b) for f in ("llava", "smolvlm") for b in BACKENDS], ids="-".join
)
def rig(request, models):
    family, backend = request.param
    return Rig(models[family], backend)


def test_the_experts_matter_far_more_than_the_tolerance(rig):
    conversation, seed = REQUESTS[0]
    routed, base = rig.expected(conversation, seed), rig.expected(conversation, None)
    assert (routed - base).abs().max() > 10 * rig.tolerance * base.abs().max()


def test_alone(rig):
    rig.check(REQUESTS[:1], rig.scheduler(256))


def test_in_a_batch_of_two_tasks_and_the_base_model(rig):
    rig.check(REQUESTS, rig.scheduler(256))


def test_across_chunk_and_page_boundaries(rig):
    sequences = rig.check(REQUESTS[:3], rig.scheduler(PAGE - 3))
    assert sequences[0].prompt_length > PAGE


def test_after_a_cached_prefix_and_never_a_stale_one(rig):
    conversation, seed = REQUESTS[0]
    other_picture = [Message("user", (picture(9, SQUARE), conversation[0].text))]
    scheduler = rig.scheduler(256)
    rig.run(REQUESTS[:1], scheduler)
    requests = [(conversation, seed), (conversation, 2), (other_picture, seed)]
    assert [s.cached >= PAGE for s in rig.check(requests, scheduler)] == [True, False, False]


def test_on_a_cpu_the_batch_changes_not_one_bit(models):
    rig = Rig(models["smolvlm"], "cpu-int16")
    alone = [rig.run([request], rig.scheduler(256)).popitem()[1] for request in REQUESTS]
    for step_tokens in (256, 13, 5):
        together = rig.run(REQUESTS, rig.scheduler(step_tokens)).values()
        assert all(map(torch.equal, together, alone))
