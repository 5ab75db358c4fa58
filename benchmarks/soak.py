"""A long run of mixed requests, hang-ups and swaps; then ten times more clients than a batch holds.

The first runs on a tiny random LLaVA, so that it takes minutes; the second on the default model.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil

import tiny_models
from live import COLOUR_QUESTION, COLOURS, Server, colour_task, eventually, text_task, with_picture

PATH, CLIENTS, RUNNING = "/v1/chat/completions", 16, 8
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"enum": ["yes", "no"]}}}


def chat(content, **options) -> dict:
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 12} | options


def request(number: int) -> dict:
    generator = random.Random(number)
    picture = tiny_models.picture(generator.randrange(300), colour=COLOURS["red"]).data
    return generator.choice(
        [
            chat(f"Where is order {number}?"),
            chat(with_picture(picture, COLOUR_QUESTION)),
            chat(f"Story {number} " * generator.randint(1, 30), n=3, logprobs=True, top_p=0.9),
            chat("Well?", response_format=SCHEMA),
            chat("Go on", model="same:colours", stop=["e"], frequency_penalty=1),
            chat(with_picture(picture[:100], "A damaged picture")),
            chat("Too long " * 200),
        ]
    ) | {"stream": generator.random() < 0.5}


async def soak(server: Server, checkpoints: list[str], requests: int, swaps: int) -> bool:
    outcomes, numbers, sizes = Counter(), iter(range(requests)), []
    process = psutil.Process(server.process.pid)

    async def client() -> None:
        for number in numbers:
            if number % (requests // swaps) == 0:
                checkpoint = checkpoints[number // (requests // swaps) % 2]
                (await http.post(f"/checkpoints/{checkpoint}/activate")).raise_for_status()
                sizes.append(process.memory_info().rss)
            if number % 10 == 9:
                with server.raw_chat(request(number) | {"max_tokens": 100}):
                    await asyncio.sleep(random.Random(number).uniform(0, 0.05))
                outcomes["hung up"] += 1
            else:
                response = await http.post(PATH, json=request(number))
                broke_off = response.is_success and 'data: {"error"' in response.text
                outcomes[500 if broke_off else response.status_code] += 1

    async with httpx.AsyncClient(
        base_url=server.url, headers=server.http.headers, timeout=60
    ) as http:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
    held = ("vllm:kv_cache_usage_perc", "same:routes_in_use", "vllm:num_requests_waiting")
    eventually(lambda: not any(map(server.metric, held)), 10)
    settled, growth = sizes[len(sizes) // 5], max(sizes) / sizes[len(sizes) // 5] - 1
    print(f"{requests} requests and {len(sizes)} swaps: {dict(outcomes)}")
    print(
        f"{server.metric('vllm:num_preemptions_total'):.0f} pre-emptions; every page and row back"
    )
    print(f"memory: {settled / 1e6:.0f} MB a fifth of the way in, and at most {growth:+.1%} after")
    return set(outcomes) <= {200, 400, "hung up"} and growth <= 0.05


async def throughput(server: Server, clients: int, seconds: float) -> tuple[float, int]:
    """Tokens a second, and refusals. A refused client waits as Retry-After says."""
    refusals = 0

    async def client(number: int) -> None:
        nonlocal refusals
        body = chat(f"Hello {number}", model="same:base", max_tokens=64, ignore_eos=True)
        # Each has its own connection: httpx scans a shared pool on the cores being measured.
        async with httpx.AsyncClient(base_url=server.url, timeout=None, verify=False) as http:
            while True:
                response = await http.post(PATH, json=body)
                if response.status_code == 429:
                    refusals += 1
                    await asyncio.sleep(float(response.headers["retry-after"]))
                else:
                    response.raise_for_status()

    def generated() -> tuple[float, float]:
        return server.metric("vllm:generation_tokens_total"), time.perf_counter()

    async with asyncio.TaskGroup() as group:
        running = [group.create_task(client(number)) for number in range(clients)]
        await asyncio.sleep(seconds / 3)
        first, start = await asyncio.to_thread(generated)
        await asyncio.sleep(seconds)
        last, end = await asyncio.to_thread(generated)
        for task in running:
            task.cancel()
    return (last - first) / (end - start), refusals


def overload(server: Server, seconds: float) -> bool:
    """The levels take turns, since a machine's speed drifts."""
    rounds = {factor * RUNNING: [] for factor in (1, 2, 10)}
    for clients in [*rounds] * 3:
        rounds[clients].append(asyncio.run(throughput(server, clients, seconds)))
    rates = []
    for clients, results in rounds.items():
        low, median, high = sorted(rate for rate, _ in results)
        refusals = sum(count for _, count in results)
        print(f"{clients} clients: {median:.0f} tok/s ({low:.0f}-{high:.0f}), {refusals} refusals")
        rates.append(median)
    return rates[-1] >= 0.9 * max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description="Soak, then overload.")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--swaps", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=15, help="in a round of overload")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, small = (
            tiny_models.llava(folder / "model"),
            {"cache_tokens": 1024, "resident_routes": 1},
        )
        with Server(folder / "data", model, **small) as server:
            orders = text_task(folder / "orders.json", "Where is order {}?", "on its way")
            jobs = (
                server.learn("colours", colour_task(folder / "c.zip")),
                server.learn("orders", orders),
            )
            checkpoints = [job["checkpoint"] for job in jobs]
            steady = asyncio.run(soak(server, checkpoints, options.requests, options.swaps))
        with Server(folder / "real", max_running=RUNNING, max_waiting=RUNNING) as server:
            holds_up = overload(server, options.seconds)
    sys.exit(not (steady and holds_up))


if __name__ == "__main__":
    main()
