"""The Dockerfile's own commands. No image is built."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

import tiny_models
from deployment.environments import DEPENDENCIES, listening, needed_by
from deployment.image import Image, assignments, health_command
from deployment.monitoring import PANELS, hand_over_key, prometheus
from deployment.tools import ROOT, compose, run
from live import COLOUR_QUESTION, COLOURS, colour_task, eventually, tool

LEFT_TO_COMPILE = "elementwise.gelu*"


def test_hadolint_finds_nothing():
    run(tool("hadolint"), "--failure-threshold=style", ROOT / "docker/Dockerfile")


def test_the_image_holds_no_key():
    assert not [name for name in assignments("ENV") | assignments("ARG") if "KEY" in name]


def test_every_package_in_the_image_is_pinned():
    """But for CUDA's libraries and Triton, which torch chooses."""
    pins = [*DEPENDENCIES, *(ROOT / "docker/constraints.txt").read_text().split()]
    pinned = {pin.partition("==")[0] for pin in pins if "==" in pin}
    needed = needed_by(DEPENDENCIES, leaves=["torch"])
    assert [f"{name}=={own.version}" for name, own in needed.items() if name not in pinned] == []


def test_the_health_command_fails_on_a_503_and_on_a_closed_port():
    class Stopped(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    def check(port):
        command = [sys.executable, *health_command()[1:]]
        return subprocess.run(command, env={"SAME_PORT": str(port)}, capture_output=True)

    with HTTPServer(("127.0.0.1", 0), Stopped) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        refused = check(server.server_port)
    assert (refused.returncode, refused.stderr) == (1, b"")
    assert check(server.server_port).returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="The image's commands are Linux's.")
def test_the_container_learns_as_its_own_user_and_fills_the_dashboard(source, open_folder):
    tool("prometheus")
    services = compose(source / "docker", "compose.cpu.yaml")["services"]
    image = Image(open_folder, source, services["server"]["build"]["args"])
    assert image.user != 0

    model = tiny_models.llava(open_folder / "model")
    task, photo = colour_task(open_folder / "colours.zip"), open_folder / "red.png"
    photo.write_bytes(tiny_models.picture(3, colour=COLOURS["red"]).data)
    for file in (*model.iterdir(), task, photo):
        file.chmod(0o644)
    cache = Path(image.locate(assignments("ENV")["NUMBA_CACHE_DIR"]))
    kernels = image.base.borrow_kernels(cache, without=[LEFT_TO_COMPILE])
    os.chown(kernels, image.user, -1)

    variables = services["server"]["environment"] | {"SAME_MODEL": str(model), "SAME_THREADS": "1"}
    options = image.container(variables | {"SAME_PORT": "0"})
    with listening(image.command, open_folder / "server.log", **options) as port:
        inside = image.container(variables | {"SAME_PORT": str(port)})
        run(*health_command(), **inside)
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models", timeout=120).status_code == 401
        assert list(kernels.glob(LEFT_TO_COMPILE))

        hand_over_key(services["metrics-key"], image.locate)
        with prometheus(open_folder, image.locate, port) as series:
            run("same", "learn", task, "--epochs=6", "--learning-rate=0.01", **inside)
            assert run("same", "chat", "-i", photo, COLOUR_QUESTION, **inside) == "red\n"
            for target in (target for panel in PANELS for target in panel["targets"]):
                print(query := target["expr"])
                [first, *_] = eventually(lambda query=query: series(query))
                legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
                assert set(legend) <= first["metric"].keys()
