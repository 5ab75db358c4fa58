import shutil
import tempfile
from pathlib import Path

import pytest

from deployment.tools import ROOT, run
from live import tool


def pytest_collection_modifyitems(items):
    """Last, so that the installed servers can start from the kernels that other tests compiled."""
    items.sort(key=lambda item: item.path.is_relative_to(Path(__file__).parent))


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The working tree as a fresh repository: no build products, and nobody's docker/.env."""
    git, folder = tool("git"), tmp_path_factory.mktemp("source")
    if not (ROOT / ".git").exists():
        pytest.skip("Needs a git checkout.")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        run(git, *command, cwd=folder, env={})
    return folder


@pytest.fixture
def open_folder():
    """Unlike pytest's own folders, one that another user may enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
