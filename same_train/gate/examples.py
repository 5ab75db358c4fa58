"""The requests that ship with the gate, and the rewordings it makes of a task's own."""

import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle

_FORMAT_HINT = re.compile(
    r"(?:(?<=[.?!]) +|\n)(?:please )?(?:answer|reply|respond|give|output|return|use)\b"
    r"[^.?!\n]*\.?$",
    re.IGNORECASE,
)


def _paragraphs(name: str) -> list[list[str]]:
    text = files(__package__).joinpath(name).read_text("utf-8")
    return [block.splitlines() for block in text.partition("\n")[2].strip().split("\n\n")]


def reworded_groups() -> list[list[str]]:
    """Each group is one request in several wordings, bare and then dressed."""
    manners = cycle(_paragraphs("manners.txt")[0])
    return [
        group + [next(manners).format(text) for text in group]
        for group in _paragraphs("rewordings.txt")
    ]


def unrelated_requests() -> list[str]:
    return _paragraphs("unrelated.txt")[0]


def bare(text: str) -> str:
    """Without a closing sentence on how to answer, which people who type a request leave out."""
    return _FORMAT_HINT.sub("", text.strip())


def dressed(texts: Sequence[str]) -> list[str]:
    """Every shipped manner of asking, put on `texts` in turn."""
    manners = _paragraphs("manners.txt")[0]
    return [manner.format(text) for manner, text in zip(manners, cycle(texts))]


def share_wording(texts: Sequence[str]) -> bool:
    """Whether most texts repeat an instruction, rather than hold only the matter to work on."""
    phrases: list[set[tuple[str, ...]]] = []
    for text in texts:
        words = text.lower().split()
        phrases.append({tuple(words[start : start + 3]) for start in range(max(1, len(words) - 2))})
    counts = Counter(phrase for own in phrases for phrase in own)
    common = {phrase for phrase, count in counts.items() if count >= max(2, len(texts) / 8)}
    return sum(bool(own & common) for own in phrases) >= 0.75 * len(texts)
