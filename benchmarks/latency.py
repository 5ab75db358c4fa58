"""How long a caller waits: for the gate, a cached picture, a guess, and beside other work."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np

from benchmarks.main_job import memory
from benchmarks.peer import pictures
from benchmarks.timing import WORDS, copy_of, first_token, ms, stream, timed
from example_rows import EXAMPLES, Row, read_rows
from live import Server, eventually, text_task
from same_train.checkpoints.store import Store

BANKING, PHOTOS = read_rows(EXAMPLES / "banking"), pictures()
ROUNDS = 3


def gate(server: Server) -> None:
    """Prompts are cached beforehand by name, so that the gate is all that differs."""
    for kind, task, rows in ("text", "banking", BANKING), ("picture", "grocery", PHOTOS):
        whole, extra = [], []
        for number, row in enumerate(islice(rows, 9)):
            content = Row(f"{row.question} ({number})", row.picture, "").content
            whole.append(first_token(server, content, model=f"same:{task}")[0])
            named = first_token(server, content, model=f"same:{task}")[0]
            gated, usage = first_token(server, content)
            extra += [gated - named] * usage["model"].startswith(f"same:{task}")
        share = statistics.median(extra) / statistics.median(whole)
        print(f"The gate, {kind}: {ms(extra)}, {share:.1%} of a first token at {ms(whole)}")


def second_question(server: Server) -> None:
    times: dict[str, list[float]] = {"first": [], "on its route": [], "on another": []}
    for row in islice(PHOTOS, 7):
        questions = row.question, "Name the item in this picture.", "Is it ripe?"
        models, cached = ("same:grocery", "same:grocery", "same:base"), []
        for own, question, model in zip(times.values(), questions, models, strict=True):
            seconds, usage = first_token(
                server, Row(question, row.picture, "").content, model=model
            )
            own.append(seconds)
            cached.append(usage["prompt_tokens_details"]["cached_tokens"])
    for (label, own), tokens in zip(times.items(), cached, strict=True):
        ratio = statistics.median(times["first"]) / statistics.median(own)
        print(f"A question about a picture, {label}: {ms(own)}, {ratio:.1f}x, {tokens} cached")


def gaps_during(
    server: Server, work: Callable[[], object], model: str = "same:banking"
) -> list[float]:
    """Between the tokens of one stream, for as long as `work` takes."""

    def run() -> tuple[float, float]:
        time.sleep(0.3)
        return (start := time.perf_counter()), start + timed(work)

    with ThreadPoolExecutor(1) as pool:
        span, moments = pool.submit(run), []
        while not span.done():
            own = stream(server, "Go on.", model=model, max_tokens=200, **WORDS)[0]
            moments += pairwise(own[1:])
    start, end = span.result()
    return [after - before for before, after in moments if after > start and before < end]


def show_gaps(label: str, gaps: list[float], idle: list[float]) -> None:
    middle, high, most = 1e3 * np.quantile(gaps, [0.5, 0.95, 1])
    ratio = np.quantile(gaps, 0.95) / np.quantile(idle, 0.95)
    print(
        f"Gaps {label}: median {middle:.1f} ms, p95 {high:.1f} ({ratio:.2f}x), longest {most:.0f}"
    )


def beside_other_work(server: Server, folder: Path) -> None:
    idle = gaps_during(server, lambda: time.sleep(8))
    show_gaps("when idle", idle, idle)

    def encode() -> None:
        for row in islice(PHOTOS, 3):
            first_token(server, row.content)

    show_gaps("beside new pictures", gaps_during(server, encode), idle)
    rows = text_task(folder / "rows.json", "Where is parcel {}?", "on its way", 20_000)
    files = {"file": (rows.name, rows.read_bytes())}
    upload = gaps_during(
        server, lambda: server.http.post("/tasks", data={"name": "x"}, files=files)
    )
    show_gaps("beside an upload", upload, idle)

    def steps() -> int:
        progress = server.job("x")["progress"] or {}
        return progress["done"] if progress.get("loss") is not None else 0

    eventually(lambda: time.sleep(1) or steps(), 600)
    first = steps()
    time.sleep(10)
    alone, first, start = (steps() - first) / 10, steps(), time.perf_counter()
    show_gaps("beside training", gaps_during(server, lambda: time.sleep(15)), idle)
    rate = (steps() - first) / (time.perf_counter() - start)
    print(f"  the job made {rate:.2f} steps/s, and {alone:.2f} alone, in {memory(server):.2f} GB")
    server.http.delete("/tasks/x").raise_for_status()


def swap(data_dir: Path) -> None:
    """To a checkpoint whose tasks the server has not loaded yet."""
    longest, idle = [], []
    for _ in range(ROUNDS):
        with copy_of(data_dir) as copy:
            every = (store := Store(copy)).pointer().checkpoints
            store.activate(every[0])
            with Server(copy) as server:

                def gaps(work: Callable[[], object], server: Server = server) -> float:
                    return max(gaps_during(server, work, "same:base"))

                path = f"/checkpoints/{every[-1]}/activate"
                idle.append(gaps(lambda: time.sleep(0.5)))
                longest.append(gaps(lambda s=server, p=path: s.http.post(p).raise_for_status()))
    print(f"The longest gap in a swap that loads two tasks: {ms(longest)}; idle {ms(idle)}")


def drafting(data_dir: Path) -> None:
    with (
        copy_of(data_dir) as first,
        copy_of(data_dir) as second,
        Server(first) as guessing,
        Server(second, draft_tokens=0) as plain,
    ):
        for at_once, rows in (16, BANKING[:32]), (1, BANKING[32:64]), (16, BANKING[64:]):
            results = []
            for server in guessing, plain:
                with ThreadPoolExecutor(at_once) as pool:
                    start = time.perf_counter()
                    answers = list(pool.map(lambda r, s=server: s.answer(r.content), rows))
                    results.append((answers, (time.perf_counter() - start) / len(rows)))
            (ours, quick), (theirs, slow) = results
            print(
                f"Drafting, {at_once} at once: {1e3 * quick:.0f} ms an answer against "
                f"{1e3 * slow:.0f}, {slow / quick:.2f}x; the same text: {ours == theirs}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="with both examples learned")
    data_dir = parser.parse_args().data_dir
    with copy_of(data_dir) as copy:
        start = time.perf_counter()
        with Server(copy) as server:
            server.ask("Hello", max_tokens=1)
            print(f"From start to the first answer: {time.perf_counter() - start:.1f} s")
            for command in "--help", "tasks":
                runs = [timed(lambda c=command: server.same(c, check=True)) for _ in range(7)]
                print(f"same {command}: {ms(runs)}")
            gate(server)
            second_question(server)
            with ThreadPoolExecutor(32) as pool:
                rows = islice(cycle(BANKING), 200)
                list(
                    pool.map(
                        lambda pair: server.answer(f"{pair[0]}. {pair[1].question}"),
                        enumerate(rows),
                    )
                )
            print(f"Serving, with the KV cache full: {memory(server):.2f} GB")
            beside_other_work(server, copy.parent)
    swap(data_dir)
    drafting(data_dir)


if __name__ == "__main__":
    main()
