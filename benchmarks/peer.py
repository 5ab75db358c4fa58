"""same-serve, with learned tasks in use, against llama.cpp serving the bare model.

Both are timed over HTTP by one client, in rounds taken in turn. No prompt or picture repeats.
"""

import argparse
import asyncio
import io
import json
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import httpx
from PIL import Image

from benchmarks.floor import Floor
from example_rows import EXAMPLES, Row, read_rows
from live import Server


@dataclass(frozen=True)
class Workload:
    name: str
    rows: Iterator[Row]
    at_once: int
    requests: int
    new_tokens: int
    per_request: bool = False


def texts() -> Iterator[Row]:
    """The banking questions nearest 30 tokens, among those that open with the customer's words."""
    rows = read_rows(EXAMPLES / "banking") + read_rows(EXAMPLES / "banking", "train")
    own_start = (row for row in rows if not row.question.startswith("Classify"))
    return iter(sorted(own_start, key=lambda row: len(row.question)))


def pictures() -> Iterator[Row]:
    for row in read_rows(EXAMPLES / "grocery") + read_rows(EXAMPLES / "grocery", "train"):
        file = io.BytesIO()
        Image.open(io.BytesIO(row.picture)).resize((512, 512)).save(file, "JPEG", quality=90)
        yield replace(row, picture=file.getvalue())


async def ask(http: httpx.AsyncClient, row: Row, new_tokens: int, model: str = "same") -> dict:
    """Streams one answer, and returns its last chunk."""
    body = {
        "model": model,
        "messages": [{"role": "user", "content": row.content}],
        "max_tokens": new_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    text = (await http.post("/v1/chat/completions", json=body)).raise_for_status().text
    last = json.loads(text.split("data: ")[-2])
    assert last["usage"]["completion_tokens"] == new_tokens, last
    return last


async def measure(url: str, workload: Workload, rows: list[Row]) -> tuple[float, list[dict]]:
    places = asyncio.Semaphore(workload.at_once)

    async def limited(row: Row) -> dict:
        async with places:
            return await ask(http, row, workload.new_tokens)

    # llama.cpp closes a connection after a stream, at times under the next request.
    fresh = httpx.Limits(max_keepalive_connections=0)
    async with httpx.AsyncClient(base_url=url, timeout=600, limits=fresh) as http:
        start = time.perf_counter()
        replies = await asyncio.gather(*map(limited, rows))
        seconds = time.perf_counter() - start
    return len(rows) * (1 if workload.per_request else workload.new_tokens) / seconds, replies


def compare(urls: dict[str, str], workload: Workload, rounds: int) -> None:
    rates, replies = {name: [] for name in urls}, {name: [] for name in urls}
    for number in range(rounds + 1):  # the first warms both up
        rows = list(islice(workload.rows, workload.requests if number else 2))
        for name in list(urls)[:: 1 if number % 2 else -1]:
            rate, own = asyncio.run(measure(urls[name], workload, rows))
            if number:
                rates[name].append(rate)
                replies[name] += own
    floor = Floor.measure()
    ours, theirs = map(statistics.median, rates.values())
    unit = "req/s" if workload.per_request else "tok/s"
    print(f"{workload.name}: {ours / theirs:.2f}x. {floor}")
    for name, own in rates.items():
        usages = [reply["usage"] for reply in replies[name]]
        prompt = statistics.mean(usage["prompt_tokens"] for usage in usages)
        cached = statistics.mean(u["prompt_tokens_details"]["cached_tokens"] for u in usages)
        new, shown = workload.new_tokens, int(workload.per_request)
        least = floor.request_seconds(prompt - cached, new, workload.at_once, shown)
        share = least * statistics.median(own) / (1 if shown else new)
        print(
            f"  {name:10} {statistics.median(own):7.2f} {unit} ({min(own):.2f} to {max(own):.2f}),"
            f" {share:.0%} of the floor, prompts of {prompt:.0f} tokens, {cached:.1f} cached"
        )
    answered = Counter(reply["model"].partition("@")[0] for reply in replies["same-serve"])
    print(f"  answered by {dict(answered)}", flush=True)
    if answered["same:base"] > 0.05 * answered.total():
        raise SystemExit("The learned tasks were not in use. Is this main_job's data directory?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the URL of a running llama-server")
    parser.add_argument("--data-dir", type=Path, required=True, help="with both examples learned")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 6))
    options = parser.parse_args()
    questions = texts()
    workloads = [
        Workload("1 stream", questions, at_once=1, requests=6, new_tokens=64),
        Workload("16 streams", questions, at_once=16, requests=32, new_tokens=64),
        Workload("Pictures, 8 at once", pictures(), 8, 8, new_tokens=8, per_request=True),
    ]
    with Server(options.data_dir, draft_tokens=0) as server:
        for workload in workloads:
            compare({"same-serve": server.url, "llama.cpp": options.peer}, workload, options.rounds)


if __name__ == "__main__":
    main()
