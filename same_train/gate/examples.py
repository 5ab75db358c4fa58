"""The requests that ship with the gate, and the rewordings it makes of a task's own."""

import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle

_PHRASE = 3  # words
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


def under_other_work(matter: Sequence[str]) -> list[list[str]]:
    """For each shipped thing to do with a text, requests to do it with each `matter`."""
    return [
        [frame.format(text) for frame, text in zip(cycle(frames), matter)]
        for frames in _paragraphs("other_work.txt")
    ]


def share_wording(texts: Sequence[str]) -> bool:
    """Whether most texts repeat an instruction, rather than hold only the matter to work on."""
    common = _common_phrases(texts)
    return sum(not common.isdisjoint(_phrases(text)) for text in texts) >= 0.75 * len(texts)


def matters(texts: Sequence[str]) -> list[str]:
    """What each of the distinct `texts` says besides their shared instructions, if anything."""
    common, found = _common_phrases(texts), []
    for text in texts:
        starts = [start for start, phrase in enumerate(_phrases(text)) if phrase in common]
        shared = {start + offset for start in starts for offset in range(_PHRASE)}
        words = [word for at, word in enumerate(text.split()) if at not in shared]
        if len(words) >= _PHRASE:
            found.append(" ".join(words))
    return found


def _phrases(text: str) -> list[tuple[str, ...]]:
    words = text.lower().split()
    return [tuple(words[at : at + _PHRASE]) for at in range(max(1, len(words) - _PHRASE + 1))]


def _common_phrases(texts: Sequence[str]) -> set[tuple[str, ...]]:
    counts = Counter(phrase for text in texts for phrase in set(_phrases(text)))
    return {phrase for phrase, count in counts.items() if count >= max(2, len(texts) / 8)}
