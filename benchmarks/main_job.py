"""The whole product on the default model and settings: score, learn while chatting, score again."""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import cycle
from pathlib import Path

import psutil

from example_rows import EXAMPLES, Row, read_rows
from live import Server

GAIN, JOB_SECONDS = 40, 480


def score(server: Server, rows: list[Row], label: str) -> tuple[float, list[str]]:
    """Exact match in percent, and the answers. The gate chooses; the task is never named."""
    with ThreadPoolExecutor(8) as clients:
        replies = list(clients.map(lambda row: server.ask(row.content, max_tokens=16), rows))
    answers = [reply.choices[0].message.content for reply in replies]
    exact = 100 * statistics.mean(a == row.answer for a, row in zip(answers, rows, strict=True))
    models = Counter(reply.model.partition("@")[0] for reply in replies)
    print(f"{label:32} {exact:5.1f}   answered by {dict(models)}", flush=True)
    return exact, answers


def memory(server: Server) -> float:
    """Proportional set size of the server and its trainer, in GB."""
    processes = filter(None, (psutil.Process(server.process.pid), server.trainer()))
    try:
        return sum(process.memory_full_info().pss for process in processes) / 1e9
    except psutil.NoSuchProcess:
        return 0.0


def learn(server: Server, task: Path, chats: list[Row], pause: float) -> float:
    """Returns the job's seconds. A chat request that fails ends the run."""
    done, seconds, peak = threading.Event(), [], [0.0]

    def chat() -> None:
        for count, row in enumerate(cycle(chats)):
            if done.wait(pause):
                return
            start = time.perf_counter()
            server.ask(row.content, max_tokens=16)
            seconds.append(time.perf_counter() - start)
            if count % 10 == 0:
                peak.append(memory(server))

    with ThreadPoolExecutor(1) as pool:
        chatting = pool.submit(chat)
        try:
            result = server.same("learn", task, "--json")
        finally:
            done.set()
        chatting.result()
    if result.returncode:
        sys.exit(result.stderr)
    job = json.loads(result.stdout)
    took = datetime.fromisoformat(job["ended"]) - datetime.fromisoformat(job["created"])
    print(
        f"learned {task.name} in {took.total_seconds():.0f} s and {job['report']['steps']} steps, "
        f"in up to {max(peak):.1f} GB; {len(seconds)} chats meanwhile, none failed, median "
        f"{statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s",
        flush=True,
    )
    return took.total_seconds()


def run(data_dir: Path, pause: float) -> dict[str, bool]:
    grocery, banking = read_rows(EXAMPLES / "grocery"), read_rows(EXAMPLES / "banking")
    chats = [row for pair in zip(grocery, banking, strict=True) for row in pair]
    with Server(data_dir) as server:
        before, _ = score(server, grocery, "grocery, before")
        seconds = learn(server, EXAMPLES / "grocery", chats, pause)
        after, _ = score(server, grocery, "grocery, after")
        score(server, banking, "banking, before")
        learn(server, EXAMPLES / "banking", chats, pause)
        last = score(server, grocery, "grocery, after banking"), score(server, banking, "banking")
        print(f"serving in {memory(server):.1f} GB")
    start = time.perf_counter()
    with Server(data_dir) as server:
        server.ask("Hello", max_tokens=1)
        print(f"restarted and answered in {time.perf_counter() - start:.1f} s")
        again = score(server, grocery, "grocery, restarted"), score(server, banking, "banking")
    return {
        f"grocery gains {GAIN} points": after - before >= GAIN,
        f"its job takes at most {JOB_SECONDS} s": seconds <= JOB_SECONDS,
        "it does not drop after banking": last[0][0] >= after,
        "every answer is the same after a restart": again == last,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a new folder, to keep what is learned")
    parser.add_argument("--pause", type=float, default=1, help="seconds between chats in a job")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checks = run(options.data_dir or Path(folder, "data"), options.pause)
    for claim, holds in checks.items():
        print("met:   " if holds else "MISSED:", claim)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
