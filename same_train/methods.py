"""The ways to learn a sequence of tasks. Each is a setting of the one training loop."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Form:
    """How SAME's rules are worked out."""

    components: int  # the most that a covariance keeps
    energy: float  # δ
    damping: float  # μ
    # Every departure from the paper's equations is marked by a test of this.
    published: bool


# A few huge activations hold most of the energy, so δ must be close to 1.
TUNED = Form(components=256, energy=0.9999, damping=0.02, published=False)
PUBLISHED = Form(components=64, energy=0.9, damping=0.9, published=True)


@dataclass(frozen=True)
class Method:
    # copied: a task trains fresh experts and copies of older ones, and a gate finds its requests.
    # shared: every task trains, and is served by, the same experts.
    # separate: a task trains fresh experts only, and is asked for by name.
    bank: Literal["copied", "shared", "separate"] = "copied"
    # New experts in each layer. None leaves it to the task's config.
    experts: int | None = None
    rank_factor: int = 1
    rules: tuple[int, ...] = (1, 2, 3)
    form: Form = TUNED
    head_start: bool = False
    data: Literal["own", "replay", "joint"] = "own"

    @property
    def guarded(self) -> bool:
        """Whether there is a gate, and a job that does not help is rejected."""
        return self.bank == "copied"


DEFAULT = Method(head_start=True)
_MOELORA = Method("shared", experts=8, rules=())
# One expert has a routing weight of 1. At twice the rank it is as large as two fresh experts.
_LORA = Method("separate", experts=1, rank_factor=2, rules=())

PRESETS = {
    "default": DEFAULT,
    "random-start": replace(DEFAULT, head_start=False),
    "rules-alone": replace(_MOELORA, rules=(1, 2, 3)),
    "paper": replace(_MOELORA, rules=(1, 2, 3), form=PUBLISHED),
    "paper-rules-1-2": replace(_MOELORA, rules=(1, 2), form=PUBLISHED),
    "paper-rule-1": replace(_MOELORA, rules=(1,), form=PUBLISHED),
    "moelora": _MOELORA,
    "sequential-lora": replace(_LORA, bank="shared"),
    "lora-per-task": _LORA,
    "replay": replace(_MOELORA, data="replay"),
    "joint": replace(_MOELORA, data="joint"),
}
