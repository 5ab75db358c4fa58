"""What the server understood of a dataset, and about how long it would take to learn."""

import random
import time
from itertools import groupby

from same_client.schemas import Preview, Span, TaskConfig
from same_server.engine.engine import Engine
from same_server.engine.trials import try_picture, try_prompt
from same_train.datasets.importing import Summary
from same_train.datasets.store import Dataset
from same_train.render import Prompt, Renderer
from same_train.schedule import Schedule

_SAMPLED = 32
_TIMED_TOKENS = 256
# A training step, in forward passes of the engine: forward, backward, and eager PyTorch's share.
_TRAINING_COST = 3.3
_FIXED_SECONDS = 25


def preview(
    engine: Engine, dataset: Dataset, summary: Summary, config: TaskConfig, continues: bool
) -> Preview:
    base = engine.base
    schedule = Schedule.of(config, len(dataset), base.shape.hidden, continues)
    sample = [base.renderer.example(dataset[index]) for index in schedule.training[:_SAMPLED]]
    tokens = schedule.steps * config.batch_size * sum(len(e.tokens) for e in sample) / len(sample)
    seconds = _FIXED_SECONDS + _TRAINING_COST * tokens * _token_seconds(engine)
    if summary.pictures:
        seconds += summary.pictures * _picture_seconds(engine)
    return Preview(
        **summary.model_dump(),
        held_out=len(schedule.held_out),
        steps=schedule.steps,
        example=_spans(base.renderer, base.renderer.example(dataset[0])),
        estimated_seconds=round(seconds),
    )


def _token_seconds(engine: Engine) -> float:
    """From reading a prompt of random tokens, which no cache holds."""
    tokens = random.choices(
        range(engine.base.shape.vocab), k=min(_TIMED_TOKENS, engine.context - 1)
    )
    start = time.perf_counter()
    try_prompt(engine, tokens, new_tokens=1)
    return (time.perf_counter() - start) / len(tokens)


def _picture_seconds(engine: Engine) -> float:
    start = time.perf_counter()
    try_picture(engine)
    return time.perf_counter() - start


def _spans(renderer: Renderer, example: Prompt) -> list[Span]:
    """A picture is shown as one token."""
    hidden = {at + i for at in example.pictures for i in range(1, renderer.picture_tokens)}
    shown, answers = (
        (at for at in range(len(example.tokens)) if at not in hidden),
        {*example.answers},
    )
    spans, tokens, done = [], list[int](), 0
    for supervised, run in groupby(shown, answers.__contains__):
        # Decoded from the start, since a span's own first space would be dropped.
        tokens += [example.tokens[at] for at in run]
        text = renderer.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)
        spans.append(Span(text=text[done:], supervised=supervised))
        done = len(text)
    return spans
