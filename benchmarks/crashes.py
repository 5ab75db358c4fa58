"""Kills the server or the trainer at seeded moments, and checks that nothing acknowledged is lost.

It runs on a tiny random LLaVA, so that a job takes seconds.
"""

import argparse
import random
import signal
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

import tiny_models
from live import Server, eventually, is_alive, text_task

CONFIG = {"epochs": 6, "learning_rate": 0.01, "by_name_only": True}
MOMENTS = ("upload", "training", "checkpoint write", "swap")


def wait_for(moment: str, server: Server, name: str, generator: random.Random) -> None:
    def soon(condition) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, f"never reached the {moment}"
            time.sleep(0.0005)

    pointer, scratch = server.data_dir / "active.json", server.data_dir / "scratch"
    before = pointer.read_text()
    if moment == "upload":
        time.sleep(generator.uniform(0, 0.08))
        return
    if moment == "swap":
        soon(lambda: pointer.read_text() != before)
    else:
        job = f"/tasks/{name}"
        eventually(
            lambda: '"training"' in server.http.get(job).text or pointer.read_text() != before
        )
        if moment == "checkpoint write":
            soon(lambda: any(scratch.glob("*/0")) or pointer.read_text() != before)
    time.sleep(generator.uniform(0, 0.1 if moment == "training" else 0.01))


def trial(server: Server, folder: Path, number: int, learned: dict[str, str]) -> tuple[str, str]:
    generator, name, answer = random.Random(number), f"task{number}", f"answer {number}"
    moment = MOMENTS[number % len(MOMENTS)]
    victim = "server" if moment == "upload" else generator.choice(["server", "trainer"])
    task, key = (
        text_task(folder / "task.json", "Say {}", answer),
        {"idempotency-key": uuid.uuid4().hex},
    )

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(server.post, name, task, CONFIG, headers=key)
        wait_for(moment, server, name, generator)
        if victim == "server":
            children = psutil.Process(server.process.pid).children(recursive=True)
            server.stop(signal.SIGKILL)
        elif trainer := server.trainer():
            with suppress(psutil.NoSuchProcess):
                trainer.kill()
        else:
            victim = "nobody: the trainer had gone"
    if victim == "server":
        eventually(lambda: not any(map(is_alive, children)), 10)
        server.start()

    acknowledged = None
    with suppress(httpx.TransportError):
        acknowledged = posting.result().raise_for_status().json()["id"]
        server.job(acknowledged)
    job = server.post(name, task, CONFIG, headers=key).raise_for_status().json()
    assert acknowledged in (None, job["id"])
    assert server.ended(job["id"])["status"] == "succeeded", server.job(job["id"])
    learned[name] = server.answer("Say 3", f"same:{name}")
    assert learned[name].startswith("answer")
    assert {own: server.answer("Say 3", f"same:{own}") for own in learned} == learned
    assert [job["name"] for job in server.http.get("/tasks").json()["data"]] == list(learned)
    return moment, victim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    options, learned, counts = parser.parse_args(), {}, Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Server(folder / "data", tiny_models.llava(folder / "model")) as server:
            while sum(n for (_, who), n in counts.items() if "nobody" not in who) < options.kills:
                counts[outcome := trial(server, folder, len(learned), learned)] += 1
                print(len(learned), *outcome, sep=", ", flush=True)
    for (moment, victim), count in sorted(counts.items()):
        print(f"{count:3} in the {moment}: {victim}")
    print(f"All {len(learned)} tasks were learned once and still answer as they did. No orphans.")


if __name__ == "__main__":
    main()
