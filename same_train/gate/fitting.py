"""Makes a task's profile from its requests."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from same_train.chat import Picture
from same_train.gate.choice import Gate, Profile
from same_train.gate.features import Features, Query, Vector


def fit_profile(
    queries: Sequence[Query],
    read_texts: Callable[[Sequence[str]], NDArray[np.float32]],
    read_picture: Callable[[Picture], Vector],
) -> Profile:
    parts = {"text": read_texts(list(dict.fromkeys(query.text for query in queries))[:128])}
    if systems := list(dict.fromkeys(query.system for query in queries if query.system)):
        parts["system"] = read_texts(systems[:16])
    if pictures := [read_picture(query.picture) for query in queries if query.picture]:
        parts["picture"] = np.stack(pictures[:128])
    profile: Profile = {"pictureless": np.array([len(pictures) < len(queries)], np.uint8)}
    for part, rows in parts.items():
        spread = np.linalg.norm(rows - rows.mean(0), axis=1).max()
        profile[part] = rows
        profile[f"{part}.reach"] = np.array([max(spread, 0.1 * np.linalg.norm(rows[0]))], "f")
    return profile


def find_rival(profile: Profile, older: Mapping[str, Profile]) -> str | None:
    """The older task that would take the new one's requests."""
    first = {part: profile[part][0] for part in ("text", "system", "picture") if part in profile}
    return (
        Gate(older).choose(Features(first["text"], first.get("system"), first.get("picture"))).task
    )
