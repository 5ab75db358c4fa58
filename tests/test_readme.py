"""Runs the commands of README.md, in its order, against a real server with a tiny model."""

import re
import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest

from live import SAME, Server, clean_environment

ROOT = Path(__file__).parent.parent

# Each command that is not run, by its first words, and why. Any other that cannot be run fails.
NOT_RUN = {
    "source .venv/bin/activate": "the tests already run in that environment",
    "same eval": "it has tests of its own",
    "docker compose": "it has tests of its own",
}
# In prose, a code span that starts with one of these and a space is a command.
PROGRAMS = "same|make|source|docker|pip|python3?|curl|git"


@dataclass
class Command:
    words: list[str]
    shown: list[str] = field(default_factory=list)  # its output, in a console block
    in_prose: bool = False

    @property
    def only_named(self):
        """Such as `same tasks` or `same learn PATH` in a sentence."""
        return self.in_prose and (len(self.words) == 2 or any(map(str.isupper, self.words)))


def commands_in(page):
    pieces = rf"^ *```(\w*)\n(.*?)^ *```|`((?:{PROGRAMS}) [^`]+)`|`[^`]+`"
    commands = []
    for language, block, span in re.findall(pieces, page, re.DOTALL | re.MULTILINE):
        if span:
            commands.append(Command(shlex.split(span), in_prose=True))
        assert not block or language in ("sh", "console"), f"Cannot run this block:\n{block}"
        for line in block.replace("\\\n", " ").splitlines():
            if language == "console" and not line.startswith("$ "):
                commands[-1].shown.append(line)
            elif words := shlex.split(line.removeprefix("$ "), comments=True):
                commands.append(Command(words))
    return commands


def last_step_of_make(words):
    """From a dry run, which builds no environment."""
    dry_run = ["make", "--dry-run", "--no-print-directory", *words[1:]]
    recipe = subprocess.run(dry_run, cwd=ROOT, capture_output=True, text=True)
    assert recipe.returncode == 0, recipe.stderr
    return shlex.split(recipe.stdout.splitlines()[-1].removeprefix(".venv/bin/"))


def who_answered(lines):
    return re.findall(r"^\((same:[\w-]+)", "\n".join(lines), re.MULTILINE)


def run(commands, folder, model):
    """Returns the arguments of each `same` that it ran."""
    (folder / "examples").symlink_to(ROOT / "examples")
    environment, ran = clean_environment(SAME_MODEL=str(model)), []
    with ExitStack() as servers:
        for command in commands:
            words = command.words
            if any(words[: len(own.split())] == own.split() for own in NOT_RUN):
                continue
            if words[0] == "make":
                words = last_step_of_make(words)
                if words[0] != "same":
                    continue
            assert words[0] == "same", f"Cannot run `{shlex.join(words)}`: add it to NOT_RUN."
            if words == ["same", "serve"] and not command.in_prose:
                server = servers.enter_context(Server(folder / "same-data", model))
                environment["SAME_PORT"] = str(httpx.URL(server.url).port)
            else:
                # A second server would never return, so its options are only parsed.
                parse_only = command.only_named or words[1] == "serve"
                result = subprocess.run(
                    [SAME, *words[1:], *["--help"] * parse_only],
                    cwd=folder,
                    env=environment,
                    input="",
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=1800,
                )
                assert result.returncode == 0, f"{shlex.join(words)}\n{result.stderr}"
                # A tiny random model says other things, but the same task must say them.
                if shown := who_answered(command.shown):
                    assert who_answered([result.stderr]) == shown
            ran.append(words[1:])
    return ran


def test_the_readmes_commands_work(models, tmp_path):
    ran = run(commands_in((ROOT / "README.md").read_text()), tmp_path, models["llava"])
    assert {"serve", "learn", "chat"} <= {arguments[0] for arguments in ran}


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nbrew install same\n```",
        "```python\nimport same\n```",
        "```console\n$ make nothing\n```",
        "Run `same learn PATH --nothing`.",
    ],
)
def test_a_command_that_cannot_run_is_noticed(page, tmp_path):
    with pytest.raises(AssertionError):
        run(commands_in(page), tmp_path, "unused")
