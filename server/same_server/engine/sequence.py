"""One answer in the making. Holds no tensors, so the scheduler can be tested without a model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from same_server.engine.drafts import PastAnswers

UNKNOWN = -1  # a token that has been sampled on the device but not yet read back

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Token:
    id: int
    finish: Finish | None
    # Set only if log probabilities were asked for.
    logprob: float | None = None
    alternatives: tuple[tuple[int, float], ...] = ()


@dataclass(frozen=True, eq=False)
class PackedRoute:
    """A route in the back end's format, on the host."""

    key: str
    # For each layer and group of projections: the number of experts, and their buffers.
    parts: list[list[tuple[int, tuple[Any, ...]]]]
    answers: PastAnswers = field(default_factory=PastAnswers)


@dataclass(frozen=True)
class PictureSpan:
    start: int
    end: int
    digest: str
    features: Any  # [end - start, hidden]


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    max_length: int
    # Called on the engine's thread, with each token or with the error that ends the answer.
    deliver: Callable[[Token | Exception], None]
    chooser: Any = None
    route: PackedRoute | None = None
    pictures: tuple[PictureSpan, ...] = ()
    drafts: bool = False  # whether its next tokens may be guessed

    prompt_length: int = field(init=False)
    computed: int = 0  # tokens whose keys and values are in `pages`
    cached: int | None = None  # tokens of the prompt that the prefix cache supplied
    labelled: int = 0  # pages that have been offered to the prefix cache
    pages: list[int] = field(default_factory=list)
    page_keys: list[bytes] = field(default_factory=list)
    slot: int = 0  # the route's row in the expert bank, while the sequence runs
    finished: bool = False

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)
