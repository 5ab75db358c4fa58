"""Carries out the Dockerfile with no Docker engine.

A folder stands for the file system, and a fresh virtual environment for the base image.
"""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from string import Template

from deployment.environments import DEPENDENCIES, Environment
from deployment.tools import ROOT, run
from live import tool


def instructions() -> list[tuple[str, str]]:
    text = re.sub(r"^#.*\n", "", (ROOT / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    return re.findall(r"^([A-Z]+) (.*)", text.replace("\\\n", ""), re.MULTILINE)


def assignments(kind: str) -> dict[str, str]:
    """The variables of every ENV, or of every ARG."""
    lines = (rest for name, rest in instructions() if name == kind)
    return dict(pair.split("=", 1) for line in lines for pair in shlex.split(line))


def health_command() -> list[str]:
    return json.loads(dict(instructions())["HEALTHCHECK"].partition("CMD")[2])


class Image:
    def __init__(self, root: Path, source: Path, arguments: dict[str, str]):
        self.root, python = root, sys.executable
        arguments = assignments("ARG") | arguments
        if os.geteuid():
            arguments["USER_ID"] = str(os.geteuid())
        else:  # root's own Python may lie where no other user can read it
            python = tool("python{}.{}".format(*sys.version_info), os.defpath)
        self.base = Environment(root / "base", DEPENDENCIES, python)
        context = _context(source, root / "context")

        folder, self.user, self.command = root, 0, []
        for name, rest in instructions():
            if name == "WORKDIR":
                (folder := Path(self.locate(rest))).mkdir(parents=True, exist_ok=True)
            elif name == "COPY":
                *files, target = rest.split()
                run("cp", "-R", *files, folder / target, cwd=context)
            elif name == "RUN":
                if not rest.startswith("apt-get"):  # which would change this machine
                    variables = self.base.variables | arguments
                    run("sh", "-c", self.locate(rest), cwd=folder, env=variables)
            elif name == "USER":
                self.user = int(Template(rest).substitute(arguments))
            elif name in ("ENTRYPOINT", "CMD"):
                self.command += json.loads(rest)
            else:
                assert name in ("FROM", "ARG", "ENV", "EXPOSE", "HEALTHCHECK"), name
        self._folder = folder

    def locate(self, text: str) -> str:
        """Moves the image's paths under the stand-in for its root."""
        return re.sub(r"(?<![\w/])/same\b", f"{self.root}/same", text)

    def container(self, variables: dict[str, str | None]) -> dict:
        """The options of subprocess that start a command as a container would."""
        given = assignments("ENV") | variables
        given = {name: self.locate(value) for name, value in given.items() if value is not None}
        # LOGNAME stands for the account, which is not made on this machine.
        options = {"env": self.base.variables | {"LOGNAME": "same"} | given, "cwd": self._folder}
        if os.geteuid() == 0:
            options |= {"user": self.user, "group": self.user, "extra_groups": []}
        return options


def _context(source: Path, folder: Path) -> Path:
    """What .dockerignore lets through."""
    lines = re.findall(r"^[^#\n].*", (source / ".dockerignore").read_text(), re.MULTILINE)
    assert lines[0] == "*"
    for name in (line[1:] for line in lines if line.startswith("!")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, folder / name)
    return folder
