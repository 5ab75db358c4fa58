"""The `same` command against a live server."""

import json
import subprocess
import sys

import pytest

from live import COLOUR_QUESTION, COLOURS, Server, text_task
from tiny_models import picture


def test_learn_chat_tasks_rollback_and_delete(new_server, tmp_path):
    task = text_task(tmp_path / "greetings.json", "{} says: good morning!", "good day")
    with new_server() as server:
        learned = server.same("learn", task, "--epochs", 6, "--learning-rate", 0.01)
        assert learned.returncode == 0, learned.stderr
        assert "Learned greetings" in learned.stdout and "0% to 100%" in learned.stdout
        assert "training" in learned.stderr
        asked = server.same("chat", "3 says: good morning!")
        assert asked.stdout == "good day\n" and "same:greetings@" in asked.stderr
        assert "learned greetings" in server.same("tasks").stdout

        assert "with colours, orders." in server.same("rollback").stdout
        assert "same:base" in server.same("chat", "3 says: good morning!").stderr
        assert server.same("delete", "orders").stdout == "Deleted orders.\n"
        listed = json.loads(server.same("tasks", "--json").stdout)
        assert [job["name"] for job in listed["jobs"]] == ["colours", "greetings"]
        assert listed["checkpoints"][-1]["tasks"] == ["colours"]


def test_chat_with_a_picture_and_from_standard_input(server, tmp_path):
    (tmp_path / "p.png").write_bytes(picture(3, colour=COLOURS["red"]).data)
    assert server.same("chat", "-i", tmp_path / "p.png", COLOUR_QUESTION).stdout == "red\n"
    typed = server.same("chat", input="Where is order 1?\n\nWhere is order 2?\n")
    assert typed.stdout.startswith("on its way\n") and typed.stderr.count("same:orders") == 2


def test_a_dry_run_shows_what_was_understood(server, tmp_path):
    for name, colour in COLOURS.items():
        (tmp_path / name).mkdir()
        for seed in range(5):
            (tmp_path / name / f"{seed}.png").write_bytes(picture(seed, colour=colour).data)
    shown = server.same("learn", tmp_path, "--dry-run").stdout
    assert "10 examples (2 held out), 10 pictures, 2 distinct answers" in shown
    assert "USER: <image>\n" in shown and "ASSISTANT:[[ blue</s>]]" in shown
    assert len(server.http.get("/tasks").json()["data"]) == 2


def test_a_files_text_never_reaches_the_terminal_as_escapes(server, tmp_path):
    task = text_task(tmp_path / "t.json", "\x1b[2J [bold]{}", "yes")
    shown = server.same("learn", task, "--dry-run").stdout
    assert "\\x1b[2J [bold]0" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["tasks", "--url", "http://127.0.0.1:1"], 3, "Start `same serve`"),
        (["tasks", "--url", "localhost"], 2, "http://HOST:PORT"),
        (["tasks", "--admin-key", "wrong"], 2, "SAME_ADMIN_KEY"),
        (["chat", "Hello", "--model", "other"], 2, "does not exist"),
        (["serve", "--rank", "2"], 2, "--rank"),
        (["serve"], 1, "Another server is already using"),
    ],
)
def test_errors_say_what_is_wrong(server, arguments, code, cause):
    result = server.same(*arguments)
    assert result.returncode == code
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_start_up_refusals(new_server, models, tmp_path):
    import torch

    def refusal(server, *arguments):
        result = server.same("serve", "--port", 0, *arguments, timeout=120)
        assert result.returncode and "Traceback" not in result.stderr
        return result.stderr

    assert "was made for the base model llava" in refusal(
        new_server(), "--model", models["smolvlm"]
    )
    if not torch.cuda.is_available():
        assert "GPU was asked for" in refusal(Server(tmp_path / "data"), "--device", "cuda")


def test_the_client_and_the_command_line_start_without_torch():
    code = "import sys, same_server.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
