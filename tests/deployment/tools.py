"""The outside programs that these tests run."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


def tool(name, path=None):
    if found := shutil.which(name, path=path):
        return found
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Needs {name}. .ci/run installs it.")


def run(*command, **options) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def compose(folder: Path, *overrides, profiles=("monitoring",), **variables):
    """The project as Compose understands it, in a shell that has only `variables`."""
    flags = [f"--file={name}" for name in ("compose.yaml", *overrides)]
    flags += [f"--profile={name}" for name in profiles]
    command = tool("docker-compose"), *flags, "config", "--format=json"
    return json.loads(run(*command, cwd=folder, env=variables))
