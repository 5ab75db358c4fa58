"""What the hop to a replica costs: a plain server against one replica, taken in turn.

The model is tiny, so that the engine's own time hides nothing.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

import tiny_models
from live import Server, with_picture


@dataclass(frozen=True)
class Workload:
    name: str
    content: object
    requests: int
    new_tokens: int
    at_once: int = 1
    stream: bool = False


def measure(server: Server, workload: Workload) -> tuple[float, float]:
    """A request's median time, and its CPU time in the process that listens. In milliseconds."""
    body = {
        "messages": [{"role": "user", "content": workload.content}],
        "max_tokens": workload.new_tokens,
        "ignore_eos": True,
        "stream": workload.stream,
    }

    def timed(_: int) -> float:
        start = time.perf_counter()
        server.http.post("/v1/chat/completions", json=body).raise_for_status()
        return time.perf_counter() - start

    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    with ThreadPoolExecutor(workload.at_once) as callers:
        seconds = statistics.median(callers.map(timed, range(workload.requests)))
    return 1000 * seconds, 1000 * (sum(process.cpu_times()[:2]) - before) / workload.requests


def compare(plain: Server, replica: Server, workload: Workload, rounds: int) -> None:
    results = {plain: [], replica: []}
    for number in range(rounds + 1):
        for server in list(results)[:: 1 if number % 2 else -1]:
            results[server].append(measure(server, workload))
    # The first round warms both up.
    (alone, _), (relayed, cpu) = (
        map(statistics.median, zip(*own[1:], strict=True)) for own in results.values()
    )
    cells = f"{alone:.1f} ms | {relayed:.1f} ms | {relayed - alone:+.1f} ms | {cpu:.1f} ms"
    print(f"| {workload.name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    picture = with_picture(tiny_models.picture(0, size=(640, 480)).data, "What is this?")
    workloads = [
        Workload("One token", "Hello", requests=60, new_tokens=1),
        Workload("A picture, 8 tokens", picture, requests=30, new_tokens=8),
        Workload("A stream of 64 tokens", "Hello", requests=8, new_tokens=64, stream=True),
        Workload("8 tokens, 32 at once", "Hello", requests=128, new_tokens=8, at_once=32),
        Workload("Streams of 64, 32 at once", "Hello", 64, new_tokens=64, at_once=32, stream=True),
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = tiny_models.llava(folder / "model")
        plain = stack.enter_context(Server(folder / "plain", model))
        replica = stack.enter_context(Server(folder / "replica", model, replicas=1))
        print("| Request | Plain | One replica | The hop | Coordinator's CPU |")
        print("| --- | --- | --- | --- | --- |")
        for workload in workloads:
            compare(plain, replica, workload, rounds)


if __name__ == "__main__":
    main()
