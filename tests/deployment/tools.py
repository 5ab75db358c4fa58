"""The outside programs that these tests run."""

import json
import subprocess
from pathlib import Path

from live import tool

ROOT = Path(__file__).parent.parent.parent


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
