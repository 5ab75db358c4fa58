"""What routing costs: 16 streams on the base model, and over 8 tasks of 8 or of 100 loaded."""

import argparse
import asyncio
import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
from safetensors.torch import load_file, save_file

from benchmarks.floor import Floor
from benchmarks.peer import ask, texts
from benchmarks.timing import copy_of, first_token, ms
from live import Server
from same_train.checkpoints.store import Store

STREAMS, TASKS, NEW_TOKENS = 16, 8, 64


def multiply_tasks(data_dir: Path, count: int) -> int:
    """Each copy of the last task gets weights of its own. Returns how many weights that is."""
    store = Store(data_dir)
    active = store.pointer().active
    with store.draft(active, store.manifest(active).foundation) as draft:
        task, tasks = draft.parent.tasks[-1], []
        files = [load_file(store.verified(digest)) for digest in task.routes[0].files]
        for number in range(count):
            scaled = ({k: t * (1 - number / 1000) for k, t in file.items()} for file in files)
            digests = tuple(draft.add(partial(save_file, own)) for own in scaled)
            route = task.routes[0].model_copy(update={"files": digests})
            tasks.append(task.model_copy(update={"name": f"t{number}", "routes": (route,)}))
        draft.commit("copies", tasks, None)
    return sum(tensor.numel() for file in files for tensor in file.values())


async def seconds(url: str, models: list[str], rows: list) -> float:
    async with httpx.AsyncClient(base_url=url, timeout=600) as http:
        start = time.perf_counter()
        asks = (ask(http, row, NEW_TOKENS, models[n % len(models)]) for n, row in enumerate(rows))
        await asyncio.gather(*asks)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="with both examples learned")
    data_dir, floor, questions = parser.parse_args().data_dir, Floor.measure(), texts()
    with ExitStack() as stack:
        servers = {}
        for count in TASKS, 100:
            weights = multiply_tasks(copy := stack.enter_context(copy_of(data_dir)), count)
            start = time.perf_counter()
            servers[count] = stack.enter_context(Server(copy))
            print(f"With {count} tasks the server starts in {time.perf_counter() - start:.1f} s.")
        names = [f"same:t{number}" for number in range(TASKS)]
        cases = {"base": (servers[TASKS], ["same:base"])}
        cases |= {f"8 of {count} tasks": (server, names) for count, server in servers.items()}
        times: dict[str, list[float]] = {label: [] for label in cases}
        for _ in range(8):
            rows = [next(questions) for _ in range(STREAMS)]
            for label, (server, models) in cases.items():
                times[label].append(asyncio.run(seconds(server.url, models, rows)))
        base = statistics.median(times["base"][1:])
        step = floor.seconds(TASKS * weights, 2 * weights * STREAMS)
        experts = NEW_TOKENS * step + floor.seconds(TASKS * weights, 2 * weights * STREAMS * 30)
        print(f"{floor}\nA route has {weights / 1e6:.1f} M weights: a floor of {experts:.2f} s.")
        for label, own in times.items():
            ratio = statistics.median(own[1:]) / (base + experts)
            print(f"{label:15} {ms(own[1:])}, {ratio:.2f} of the base time plus that floor")
        for count, server in servers.items():
            waits = [first_token(server, rows[0].content)[0] for _ in range(9)]
            print(f"A cached first token through the gate, among {count} tasks: {ms(waits[1:])}")


if __name__ == "__main__":
    main()
