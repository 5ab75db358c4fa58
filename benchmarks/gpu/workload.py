"""The model and the requests that every column of the table is measured on."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from same_train.models.loading import BaseModel
from same_train.route_weights import GROUPS, RouteWeights, zero_stack

Figures = dict[str, float]
_SPECIALS = ["<unk>", "<s>", "</s>", "<image>"]
PICTURE_TOKEN, PICTURE_START = _SPECIALS.index("<image>"), 5


@dataclass(frozen=True)
class Workload:
    text: dict[str, int | float]  # the language model's configuration
    vision: dict[str, int]
    prompt: int = 620
    question: int = 24  # the tokens of a prompt that the gate reads
    answer: int = 8
    timed_steps: int = 48
    batch: int = 64
    tasks: int = 8
    loaded_tasks: int = 100
    repeats: int = 5
    training_batch: int = 6
    training_steps: int = 8
    batch_beside_trainer: int = 16
    steps_beside_trainer: int = 256


def _text(hidden: int, ffn: int, layers: int, heads: int, vocab: int) -> dict[str, int | float]:
    return {
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": vocab,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }


def _vision(hidden: int, layers: int, heads: int, side: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "image_size": side,
        "patch_size": 14,
    }


LLAVA_7B = Workload(_text(4096, 11008, 32, 32, 32064), _vision(1024, 24, 16, 336))
TINY = Workload(
    _text(32, 48, 1, 1, 64) | {"initializer_range": 0.2},
    _vision(16, 2, 1, 28),
    prompt=14,
    question=4,
    answer=2,
    timed_steps=6,
    batch=2,
    tasks=2,
    loaded_tasks=3,
    repeats=1,
    training_batch=2,
    training_steps=2,
    batch_beside_trainer=2,
    steps_beside_trainer=8,
)


def write_model(workload: Workload, folder: Path) -> None:
    """All of a LLaVA but its weights. Prompts are random tokens, so it needs no real vocabulary."""
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(_SPECIALS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=words,
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens={"image_token": "<image>"},
    )
    side = workload.vision["image_size"]
    pictures = hf.CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=side)
    hf.LlavaProcessor(pictures, tokenizer, chat_template="{{ messages }}").save_pretrained(folder)
    hf.LlavaConfig(
        vision_config=workload.vision | {"model_type": "clip_vision_model"},
        text_config=workload.text | {"model_type": "llama"},
        image_token_index=PICTURE_TOKEN,
    ).save_pretrained(folder)


def random_prompt(workload: Workload, base: BaseModel) -> list[int]:
    """With one picture's places. No two share a prefix, so the prefix cache never helps."""
    tokens = random.choices(range(len(_SPECIALS), base.shape.vocab), k=workload.prompt)
    places = base.renderer.picture_tokens
    tokens[PICTURE_START : PICTURE_START + places] = [PICTURE_TOKEN] * places
    return tokens


def random_route(base: BaseModel) -> RouteWeights:
    """Eight experts in every layer, which is the costliest route, and none of them zero."""
    rank = base.foundation.rank
    route = [
        {group: zero_stack(base.shape, group, 8, rank) for group in GROUPS}
        for _ in range(base.shape.layers)
    ]
    for stacks in route:
        for shrink, expand in stacks.values():
            shrink.normal_(std=shrink.shape[-1] ** -0.5)
            expand.normal_(std=0.5 * rank**-0.5)
    return route


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one untimed run."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])
