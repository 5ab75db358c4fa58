"""The project installed outside its checkout."""

import re
import shutil
from pathlib import Path

import httpx
import pytest

import tiny_models
from deployment.environments import DEPENDENCIES, Environment, listening
from live import text_task

PACKAGES = ("kernels/same_kernels", "same_train", "server/same_server", "clients/same_client")
# A page's links are not its assets.
ASSET = re.compile(
    r"""(?:\bsrc=|<link[^>]*\bhref=|\b(?:from|import) (?=["']\.))["']([^"':]+)["']"""
)
TEACH = """
import sys
from pathlib import Path
from same_client import Client, TaskConfig

with Client(sys.argv[1], "key") as client:
    job = client.learn("orders", Path(sys.argv[2]), TaskConfig(epochs=6, learning_rate=0.01))
    *_, ended = client.follow(job.id)
    assert ended.status == "succeeded", ended
    pieces = client.chat([{"role": "user", "content": "Where is order 7?"}], max_tokens=12)
    print("".join(piece.text for piece in pieces))
"""


@pytest.fixture(scope="module")
def client_alone(source, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("client"), ["httpx", "pydantic"])
    environment.pip("install", f"git+{source.as_uri()}#subdirectory=clients")
    assert [p.parent.name for p in environment.packages.glob("same_*/__init__.py")] == [
        "same_client"
    ]
    return environment


def contents(roots) -> dict[Path, bytes]:
    files = ((path, root) for root in roots for path in root.rglob("*") if path.suffix != ".pyc")
    return {p.relative_to(root.parent): p.read_bytes() for p, root in files if p.is_file()}


def fetch_with_assets(url: httpx.URL, fetched: set):
    fetched.add(url)
    for asset in map(url.join, ASSET.findall(httpx.get(url, timeout=120).raise_for_status().text)):
        if asset not in fetched:
            fetch_with_assets(asset, fetched)
    return fetched


def test_git_and_a_wheel_install_the_same_working_server(source, client_alone, open_folder):
    installed = Environment(open_folder / "venv", DEPENDENCIES)
    copy = shutil.copytree(source, open_folder / "copy", ignore=shutil.ignore_patterns(".git"))
    installed.pip("wheel", "--no-deps", "--wheel-dir", open_folder, copy)
    shutil.rmtree(copy)
    # Both give the source's files to the byte, so one server can speak for both.
    for origin in (f"git+{source.as_uri()}", *open_folder.glob("*.whl")):
        installed.run("python", "-m", "pip", "uninstall", "--yes", "same-serve")
        installed.pip("install", origin)
        found = contents(installed.packages / Path(package).name for package in PACKAGES)
        assert found == contents(source / package for package in PACKAGES)
        assert (installed.folder / "bin/same").exists()

    installed.borrow_kernels(cache := open_folder / "kernels")
    variables = installed.variables | {"NUMBA_CACHE_DIR": str(cache), "SAME_ADMIN_KEY": "key"}
    model = tiny_models.llava(open_folder / "model")
    command = ["same", "serve", "--port=0", "--threads=1", "--device=cpu", f"--model={model}"]
    with listening(command, open_folder / "server.log", env=variables, cwd=open_folder) as port:
        url = f"http://127.0.0.1:{port}/"
        task = text_task(open_folder / "orders.json", "Where is order {}?", "on its way")
        assert client_alone.run("python", "-c", TEACH, url, task) == "on its way\n"

        page = httpx.get(url, timeout=120)
        assert page.content == (source / "server/same_server/console/index.html").read_bytes()
        fetched = fetch_with_assets(page.url, set())
        assert {".css", ".js"} <= {Path(asset.path).suffix for asset in fetched}
