"""Makes a task's profile from its requests, and finds the older task that it would clash with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from same_train.chat import Picture
from same_train.gate.examples import share_wording
from same_train.gate.features import Features, Query, Vector
from same_train.gate.scenery import fit_scenery
from same_train.gate.territory import Profile, Territory
from same_train.gate.wording import ReadTexts, WordingFitter

_WITNESSES = 24
_PARTS = ("text", "system", "picture")
# Ranks this close are a tie, which the stored witnesses' rounding could decide either way.
_TIE = 0.002


def fit_profile(
    queries: Sequence[Query], read_texts: ReadTexts, read_picture: Callable[[Picture], Vector]
) -> Profile:
    texts = [query.text for query in queries]
    systems = [query.system for query in queries if query.system]
    pictures = {query.picture: read_picture(query.picture) for query in queries if query.picture}
    fitter = WordingFitter(read_texts)
    wording, text_features = fitter.fit(texts, alone=not pictures)
    system, system_features = fitter.fit(systems) if systems else (None, {})
    scenery, left_out = fit_scenery(np.stack(list(pictures.values()))) if pictures else (None, [])
    territory = Territory(
        wording,
        system,
        scenery,
        # Where the turns hold no instruction, the system prompt is the only thing that asks.
        needs_system=len(systems) == len(queries) and not share_wording(texts),
        needs_picture=all(query.picture for query in queries),
    )

    picture_fits = dict(zip(pictures, left_out, strict=True))
    witnesses = np.zeros((min(_WITNESSES, len(queries)), len(_PARTS), len(wording.centre)), "f")
    ranks = np.empty(len(witnesses), np.float32)
    chosen = np.random.default_rng(0).permutation(len(queries))[:_WITNESSES]
    for row, query in enumerate(queries[index] for index in chosen):
        picture = pictures[query.picture] if query.picture else None
        features = Features(text_features[query.text], system_features.get(query.system), picture)
        fits = territory.fits(features)
        assert fits is not None
        if query.picture:
            # A witness stands for requests to come, whose pictures the task has not seen.
            fits = replace(fits, picture=picture_fits[query.picture])
        ranks[row] = fits.rank
        for column, part in enumerate(_PARTS):
            if (vector := getattr(features, part)) is not None:
                witnesses[row, column] = vector
    return territory.store() | {"witnesses": witnesses.astype(np.float16), "witness_ranks": ranks}


def find_rival(profile: Profile, older: Iterable[tuple[str, Profile]]) -> str | None:
    """The older task whose requests the new one would take, or that would take the new one's."""
    clashes = [
        (_share_taken(other, by=profile) + _share_taken(profile, by=other), name)
        for name, other in older
    ]
    share, name = max(clashes, default=(0, None))
    return name if share else None


def _share_taken(owner: Profile, by: Profile) -> float:
    taker = Territory.load(by)
    taken = [
        (fits := taker.fits(features)) is not None and fits.worst >= 0 and fits.rank > rank - _TIE
        for features, rank in zip(_witnesses(owner), owner["witness_ranks"], strict=True)
    ]
    return float(np.mean(taken))


def _witnesses(profile: Profile) -> Iterator[Features]:
    """A part that the request lacked is stored as zeros."""
    for text, system, picture in profile["witnesses"].astype(np.float32):
        yield Features(text, system if system.any() else None, picture if picture.any() else None)
