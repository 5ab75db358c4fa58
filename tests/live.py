"""A real `same serve` process, and small tasks that a tiny random model can learn."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

SAME = str(Path(sys.executable).with_name("same"))
QUICK = {"epochs": 6, "learning_rate": 0.01}


def clean_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAME_")}
    return inherited | variables


def tool(name, path=None):
    """An outside program."""
    if found := shutil.which(name, path=path):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Needs {name}. .ci/run installs it.")


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server:
    """With `model` None, it serves the default model. `options` are those of `same serve`."""

    def __init__(self, data_dir: Path, model=None, **options):
        self.data_dir, self.log = data_dir, data_dir.with_name(f"{data_dir.name}.log")
        options = options | {"data_dir": data_dir}
        if model:  # a tiny one gains nothing from threads, which would crowd the clients
            options |= {"model": model, "threads": 1}
        self.environment = clean_environment(
            **{f"SAME_{name.upper()}": str(value) for name, value in options.items()}
        )

    def start(self):
        with self.log.open("w") as log:
            command = [SAME, "serve", "--port", "0"]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"Ready at http://\S+:(\d+)", self.log.read_text())

        self.url = f"http://127.0.0.1:{eventually(address, 600)[1]}"
        self.key = self.environment.get("SAME_ADMIN_KEY")
        self.key = self.key or (self.data_dir / "admin.key").read_text().strip()
        headers = {"authorization": f"Bearer {self.key}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    __enter__ = start

    def __exit__(self, *exception):
        self.stop()

    def trainer(self) -> psutil.Process | None:
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    return child
        return None

    def same(self, *arguments, **options):
        """Runs a command as a user on this machine would."""
        command = [SAME, *map(str, arguments)]
        environment = self.environment | {"SAME_URL": getattr(self, "url", "")}
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    def ask(self, content, model="same", **options):
        messages = [{"role": "user", "content": content}]
        options = {"temperature": 0, "max_tokens": 12} | options
        return self.openai.chat.completions.create(model=model, messages=messages, **options)

    def answer(self, content, model="same", **options):
        return self.ask(content, model, **options).choices[0].message.content

    def raw_chat(self, body) -> socket.socket:
        """Sends a request on a connection that the caller may close, or never read."""
        content = json.dumps(body).encode()
        head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect(("127.0.0.1", httpx.URL(self.url).port))
        connection.sendall(f"{head}content-length: {len(content)}\r\n\r\n".encode() + content)
        return connection

    def post(self, name, file: Path, config=QUICK, **options):
        fields = {"name": name, "config": json.dumps(config)}
        files = {"file": (file.name, file.read_bytes())}
        return self.http.post("/tasks", data=fields, files=files, **options)

    def job(self, reference):
        return self.http.get(f"/tasks/{reference}").raise_for_status().json()

    def ended(self, reference, seconds=300):
        eventually(lambda: self.job(reference)["status"] not in ("queued", "running"), seconds)
        return self.job(reference)

    def learn(self, name, file, config=QUICK):
        job = self.ended(self.post(name, file, config).raise_for_status().json()["id"])
        assert job["status"] == "succeeded", (job, self.log.read_text())
        return job

    def active(self):
        return next(c for c in self.http.get("/checkpoints").json()["data"] if c["active"])

    def metric(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(s.value for family in families for s in family.samples if s.name == name)


def picture_part(data: bytes, kind="image/png"):
    url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def with_picture(data: bytes, text: str):
    return [picture_part(data), {"type": "text", "text": text}]


def llava_row(question, answer, image=None):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {"conversations": turns} | ({"image": image} if image else {})


def text_task(path: Path, question: str, answer: str, rows=24):
    """`question` has a {} for a number."""
    path.write_text(json.dumps([llava_row(question.format(n), answer) for n in range(rows)]))
    return path


COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
COLOUR_QUESTION = "Which colour?"


def colour_task(path: Path):
    from tiny_models import picture

    rows = []
    with zipfile.ZipFile(path, "w") as archive:
        for seed, (name, colour) in enumerate(list(COLOURS.items()) * 20):
            archive.writestr(f"images/{seed}.png", picture(seed, colour=colour).data)
            rows.append(llava_row(f"<image>\n{COLOUR_QUESTION}", name, f"images/{seed}.png"))
        archive.writestr("train.json", json.dumps(rows))
    return path
