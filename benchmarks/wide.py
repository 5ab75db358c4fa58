"""Each interface, on a usual input and on one about ten times as large."""

import argparse
import asyncio
import io
import random
import time
from pathlib import Path

import httpx
from PIL import Image

from benchmarks.main_job import memory
from benchmarks.peer import ask, pictures
from benchmarks.timing import WORDS, copy_of, first_token, ms, stream, timed
from example_rows import EXAMPLES, Row, read_rows
from live import Server, picture_part, text_task
from same_client import Client

PHOTOS, BANKING = pictures(), read_rows(EXAMPLES / "banking", "train")


def interfaces(server: Server) -> None:
    """One cached request of 16 tokens, so that only the way in differs."""
    messages, options = [{"role": "user", "content": "Hello"}], {"max_tokens": 16, **WORDS}
    body = {"model": "same", "messages": messages, "temperature": 0} | options
    with Client(server.url) as client:
        ways = {
            "HTTP": lambda: server.http.post("/v1/chat/completions", json=body).raise_for_status(),
            "HTTP, streaming": lambda: stream(server, "Hello", **options),
            "same_client": lambda: list(client.chat(messages, temperature=0, **options)),
            "same chat": lambda: server.same("chat", "Hello", "--max-tokens", 16, check=True),
        }
        for name, way in ways.items():
            print(f"{name}: {ms([timed(way) for _ in range(6)][1:])}")


def long_chats(server: Server) -> None:
    for turns in 12, 120:
        messages = [
            {"role": role, "content": text}
            for row in random.Random(turns).sample(BANKING, turns)
            for role, text in (("user", row.question), ("assistant", row.answer))
        ]
        first, usage = first_token(server, None, messages=messages[:-3])
        moments, _ = stream(server, None, messages=messages[:-1], max_tokens=17, **WORDS)
        print(
            f"A chat of {usage['prompt_tokens']} tokens: first token in {first:.2f} s; its next "
            f"turn in {moments[1] - moments[0]:.2f} s, "
            f"then {16 / (moments[-1] - moments[1]):.0f} tok/s"
        )


def photos(server: Server) -> None:
    def resized(size: tuple[int, int], kind: str) -> dict:
        file = io.BytesIO()
        image = Image.open(io.BytesIO(next(PHOTOS).picture)).resize(size)
        Image.blend(image, Image.effect_noise(size, 30).convert("RGB"), 0.1).save(file, kind)
        return picture_part(file.getvalue(), f"image/{kind}")

    cases = {
        "One picture": [resized((512, 512), "jpeg")],
        "Ten pictures": [resized((512, 512), "jpeg") for _ in range(10)],
        "A 12-megapixel JPEG": [resized((4000, 3000), "jpeg")],
        "A 12-megapixel PNG": [resized((4000, 3000), "png")],
    }
    for name, parts in cases.items():
        seconds, _ = first_token(server, [*parts, {"type": "text", "text": "What is this?"}])
        print(f"{name}: first token in {seconds:.2f} s")


async def connections(server: Server) -> None:
    for count in 26, 256:
        rows = [Row(f"{count}. {row.question}", None, "") for row in BANKING[:count]]
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx.AsyncClient(base_url=server.url, timeout=600, limits=limits) as http:
            start = time.perf_counter()
            await asyncio.gather(*(ask(http, row, 16) for row in rows))
        rate = count / (time.perf_counter() - start)
        print(f"{count} connections: {rate:.1f} requests/s, in {memory(server):.2f} GB")


def uploads(server: Server, folder: Path) -> None:
    for rows in 10_000, 100_000:
        task = text_task(folder / f"{rows}.json", "Where is parcel {}?", "on its way", rows)
        seconds = timed(lambda task=task: server.same("learn", task, "--dry-run", check=True))
        print(f"same learn --dry-run, {rows:,} rows: {seconds:.1f} s, in {memory(server):.2f} GB")


def training(server: Server, folder: Path) -> None:
    for rows in 10_000, 100_000:
        arguments = folder / f"{rows}.json", "--steps", 10, "--by-name-only"
        seconds = timed(lambda own=arguments: server.same("train", *own, check=True))
        print(f"same train, 10 steps of {rows:,} rows: {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="with both examples learned")
    with copy_of(parser.parse_args().data_dir) as copy, Server(copy) as server:
        interfaces(server)
        long_chats(server)
        photos(server)
        asyncio.run(connections(server))
        uploads(server, copy.parent)
        training(server, copy.parent)


if __name__ == "__main__":
    main()
