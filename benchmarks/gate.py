"""Measures the task gate on a suite of tasks, with all of them loaded.

python benchmarks/gate.py SUITE CACHE
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np

from same_train.chat import Picture
from same_train.frozen import FrozenModel
from same_train.gate.choice import Gate, Profile
from same_train.gate.features import Features, Query, Vector, pool_picture
from same_train.gate.fitting import find_rival, fit_profile
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from same_train.picture_features import FeatureFolder


def read_queries(path: Path, most_pictures: int | None = None) -> list[Query]:
    """Every text of the file. Rows after the first `most_pictures` use those pictures again."""
    rows = json.loads(path.read_text()) if path.exists() else []
    names = cycle([row.get("image") for row in rows[:most_pictures]])
    return [
        Query(
            row["conversations"][0]["value"].replace("<image>", "").strip(),
            "",
            Picture((path.parent / name).read_bytes()) if name else None,
        )
        for row, name in zip(rows, names, strict=False)
    ]


def pair(texts: Sequence[Query], pictures: Sequence[Query]) -> list[Query]:
    """Each of `pictures` with one of `texts`, until both have all been used."""
    count = max(len(texts), len(pictures))
    pairs = zip(range(count), cycle(texts), cycle(pictures), strict=False)
    return [replace(text, picture=shown.picture) for _, text, shown in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("cache", type=Path, help="a folder for picture features")
    parser.add_argument("--model")
    parser.add_argument("--picture-size", type=int)
    parser.add_argument("--train-pictures", type=int, help="for each task; default: all")
    parser.add_argument("--test-pictures", type=int, help="for each task; default: all")
    options = parser.parse_args()
    chosen = ModelOptions(model=options.model, picture_size=options.picture_size)
    model = FrozenModel(*load_model(chosen))
    folder = FeatureFolder(options.cache, model.base, chosen.dtype)

    @cache
    def read_picture(picture: Picture) -> Vector:
        return pool_picture(folder.read(picture, model.encode_picture))

    names = [task["name"] for task in json.loads((options.suite / "suite.json").read_text())]

    def split(file: str, most_pictures: int | None) -> dict[str, list[Query]]:
        return {name: read_queries(options.suite / name / file, most_pictures) for name in names}

    train = split("train.json", options.train_pictures)
    test = split("test.json", options.test_pictures)
    reworded = split("test_reworded.json", options.test_pictures)
    general = read_queries(options.suite / "general" / "test.json")

    profiles: dict[str, Profile] = {}
    for name in names:
        started = time.process_time()
        profile = fit_profile(train[name], model.read_texts, read_picture)
        seconds, size = time.process_time() - started, sum(a.nbytes for a in profile.values())
        rival = find_rival(profile, profiles.items())
        print(f"{name}: {seconds:.1f} CPU s, {size // 1024} KiB, rival {rival}")
        profiles[name] = profile
    gate, durations = Gate(profiles.items()), []

    def report(title: str, cases: dict[str, list[Query]], to_task: bool) -> None:
        lines, right = [], 0
        for name, queries in cases.items():
            wrong: Counter[str] = Counter()
            texts = model.read_texts([query.text for query in queries])
            for query, text in zip(queries, texts, strict=True):
                picture = read_picture(query.picture) if query.picture else None
                features = Features(text, None, picture)
                started = time.perf_counter()
                task = gate.choose(features).task
                durations.append(time.perf_counter() - started)
                if task != (name if to_task else None):
                    wrong[task or "base"] += 1
            right += len(queries) - wrong.total()
            if wrong:
                lines.append(f"  {name}: of {len(queries)}, wrongly to {dict(wrong)}")
        total = sum(map(len, cases.values()))
        print(f"{title}: {right}/{total} = {right / total:.1%}", *lines, sep="\n")

    photos = [query for query in general if query.picture]
    seeing = {name: queries for name, queries in test.items() if queries[0].picture}
    report("test, to their task", test, True)
    report("reworded, to their task", reworded, True)
    report("general, to the base model", {"general": general}, False)
    report(
        "unrelated pictures with a task's wording, to the base model",
        {name: pair(queries[: len(photos)], photos) for name, queries in seeing.items()},
        False,
    )
    report(
        "a task's pictures with unrelated questions, to the base model",
        {name: pair(general, queries[: len(general)]) for name, queries in seeing.items()},
        False,
    )
    print(f"choosing among {len(names)} tasks: median {1e3 * np.median(durations):.2f} ms")


if __name__ == "__main__":
    main()
