"""What the serving benchmarks share."""

import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from live import Server

# Makes every token a word, so that each arrives as a chunk of its own.
WORDS = {"logit_bias": {"1000": 100}, "ignore_eos": True}


@contextmanager
def copy_of(data_dir: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(data_dir, Path(folder, "data"))


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def stream(server: Server, content: object, **options: object) -> tuple[list[float], dict]:
    """When the request left and each piece of text arrived, and the usage."""
    body = {"model": "same", "messages": [{"role": "user", "content": content}], "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}} | options
    moments, chunk = [time.perf_counter()], {}
    with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
        for line in response.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line[6:])
                if any(choice["delta"].get("content") for choice in chunk["choices"]):
                    moments.append(time.perf_counter())
    return moments, chunk["usage"] | {"model": chunk["model"]}


def first_token(server: Server, content: object, **options: object) -> tuple[float, dict]:
    moments, usage = stream(server, content, max_tokens=1, **WORDS | options)
    return moments[1] - moments[0], usage


def ms(seconds: list[float]) -> str:
    low, middle, high = (1e3 * pick(seconds) for pick in (min, statistics.median, max))
    return f"{middle:.1f} ms ({low:.1f} to {high:.1f})"
