"""Fresh virtual environments, which borrow third-party packages and so download nothing."""

import os
import shutil
import sys
import sysconfig
import tomllib
from contextlib import contextmanager
from importlib.metadata import Distribution, distribution
from pathlib import Path

import psutil
from numba.core.caching import UserProvidedCacheLocator
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deployment.tools import ROOT, run
from live import eventually
from same_kernels.cpu.compiler import new_tickets

DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def needed_by(requirements, leaves=()) -> dict[str, Distribution]:
    """The installed distributions that `requirements` need, other than through `leaves`."""
    found, waiting = {}, [Requirement(line) for line in requirements]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) in found:
            continue
        found[name] = distribution(name)
        if name not in leaves:
            extras = [{"extra": extra} for extra in ("", *wanted.extras)]
            listed = map(Requirement, found[name].requires or ())
            waiting += [r for r in listed if not r.marker or any(map(r.marker.evaluate, extras))]
    return found


class Environment:
    """Has pip, setuptools, what `requirements` need, and no way to the checkout or to an index."""

    def __init__(self, folder: Path, requirements, python=sys.executable):
        run(python, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        self.variables = {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "HF_HUB_OFFLINE": "1",
        }
        borrowed = needed_by([*requirements, "pip", "setuptools"]).values()
        for file in {file for own in borrowed for file in own.files}:
            # Scripts would run the lender's Python, and C headers are a third of all the files.
            if ".." not in file.parts and file.suffix != ".h" and file.locate().exists():
                _link(file.locate(), self.packages / file)

    def run(self, *command, **options):
        return run(*command, env=self.variables, cwd=self.folder, **options)

    def pip(self, action, *arguments):
        return self.run("python", "-m", "pip", action, "--no-build-isolation", *arguments)

    def borrow_kernels(self, cache: Path, without=()) -> Path:
        """Compiling takes a minute. Numba checks the sources' hashes before it uses a copy."""
        installed = self.packages / "same_kernels/cpu/compiler.py"
        folder = cache / UserProvidedCacheLocator.get_suitable_cache_subpath(installed)
        ignored = shutil.ignore_patterns("*.pyc", "*.tmp*", *without)
        return shutil.copytree(new_tickets.stats.cache_path, folder, ignore=ignored)


def _link(file: Path, target: Path):
    """Not a symbolic link, since another user may be unable to reach the original."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(file)
    except OSError:  # another disk
        shutil.copy2(file, target)


@contextmanager
def listening(command, log: Path, **options):
    """Gives the port that a process comes to listen on. It must end cleanly on SIGTERM."""
    with log.open("w") as file:
        process = psutil.Popen(command, stdout=file, stderr=file, **options)

    def ports():
        assert process.poll() is None, log.read_text()
        return [c.laddr.port for c in process.net_connections() if c.status == psutil.CONN_LISTEN]

    try:
        yield eventually(ports, 600)[0]
    except BaseException:
        process.kill()
        print(log.read_text())
        raise
    process.terminate()
    assert process.wait(120) == 0, log.read_text()
