"""The `same` command against a live server."""

import json
import re
import signal
import subprocess
import sys

import pytest

from live import COLOUR_QUESTION, COLOURS, SAME, Server, text_task
from same_client.schemas import Job, Progress
from same_server.cli import output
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

        check_a_job_outlives_ctrl_c(server, task)
        assert json.loads(server.same("rollback", "--json").stdout)["active"]
        assert json.loads(server.same("delete", "endless", "--json").stdout)["name"] == "endless"


def check_a_job_outlives_ctrl_c(server, task):
    with subprocess.Popen(
        [SAME, "learn", task, "--name", "endless", "--epochs", "1000"],
        env=server.environment | {"SAME_URL": server.url},
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as learning:
        assert any("starting the trainer" in line for line in learning.stderr)
        learning.send_signal(signal.SIGINT)
        said = learning.stderr.read()
    job = server.job("endless")
    assert learning.returncode == 130 and job["status"] == "running"
    assert f"`same follow {job['id']}`" in said and "Traceback" not in said
    assert json.loads(server.same("cancel", "endless", "--json").stdout)["status"] == "cancelled"
    followed = server.same("follow", job["id"])
    assert followed.returncode == 1 and f"`same retry {job['id']}`" in followed.stderr


def test_tables_keep_each_row_whole_in_a_pipe(server):
    job, shown = server.job("orders"), server.same("tasks").stdout
    assert re.search(rf"^{job['id']} +orders +24 +succeeded +0% to 100% *$", shown, re.MULTILINE)
    assert re.search(r"^orders +100% *$", shown, re.MULTILINE)
    assert re.search(rf"^{job['checkpoint']} \* .* colours, orders *$", shown, re.MULTILINE)


def test_a_report_shows_what_it_has(capsys):
    def score(exact_match):
        return {"loss": 1 - exact_match, "exact_match": exact_match}

    def shown(**fields):
        sizes = {"trained_on": 3, "held_out": 2, "steps": 9, "fresh_experts": 2, "older_experts": 1}
        report = sizes | {"before": score(0), "after": score(1), "seconds": 200} | fields
        job = {"id": "job.1", "name": "fruit", "config": {}, "examples": 3, "created": 0}
        output.finish(Job(**job, status="succeeded", checkpoint="abc", report=report), False)
        return capsys.readouterr().out

    assert shown() == (
        "Learned fruit in 3 min, as checkpoint abc. Exact match on 2 held-out examples: 0% to 100%."
        "\nExperts in a layer: 2 new, 1 reused.\n"
    )
    whole = shown(
        held_out=0,
        routing_entropy=0.0,
        bank_experts=5.5,
        older_tasks=[{"task": "cars", "before": score(0.5), "after": score(0.75), "moved": True}],
        continued={"served_for": "the posted examples", "routes": 2, "earlier_rows": 25}
        | {"superseded": 1, "earlier_before": score(0.8), "earlier_after": score(0.84)},
    )
    for part in ("Continued fruit", "the 3 posted examples", "2 routes", "80% to 84%", "1 anew"):
        assert part in whole
    assert "5.5 stored" in whole and "entropy: 0.00" in whole
    assert re.search("cars +50% to 75% +0.500 to 0.250 +took the new", whole)


def test_a_log_gets_progress_now_and_then(capsys, monkeypatch):
    with output.progress_bar() as show:
        for done in (1, 2):
            show(Progress(stage="training", done=done, total=10))
        monkeypatch.setattr(output, "_LOG_SECONDS", -1)
        show(Progress(stage="training", done=3, total=10, loss=0.5, seconds_left=4000))
    assert capsys.readouterr().err == "training...\ntraining: 30%, loss 0.500, 1 h 7 min left\n"


def test_chat_with_a_picture_and_from_standard_input(server, tmp_path):
    (tmp_path / "p.png").write_bytes(picture(3, colour=COLOURS["red"]).data)
    assert server.same("chat", "-i", tmp_path / "p.png", COLOUR_QUESTION).stdout == "red\n"
    typed = server.same("chat", input="Where is order 1?\n\nWhere is order 2?\n")
    assert typed.stdout.startswith("on its way\n") and typed.stderr.count("same:orders") == 2
    reply = json.loads(server.same("chat", "--json", "Where is order 1?").stdout)
    assert (reply["text"], reply["finish_reason"]) == ("on its way", "stop")
    assert reply["model"].startswith("same:orders@") and reply["gate_confidence"] > 0


def test_a_dry_run_shows_what_was_understood(server, tmp_path):
    for name, colour in COLOURS.items():
        (tmp_path / name).mkdir()
        for seed in range(5):
            (tmp_path / name / f"{seed}.png").write_bytes(picture(seed, colour=colour).data)
    dry_run = server.same("learn", tmp_path, "--dry-run", "--name", "colours")
    shown = dry_run.stdout
    assert "continues the task 'colours'" in dry_run.stderr
    assert "10 examples (0 held out), 10 pictures, 2 distinct answers" in shown
    assert "USER: <image>\n" in shown and "ASSISTANT:[[ blue</s>]]" in shown
    assert len(server.http.get("/tasks").json()["data"]) == 2


def test_a_name_that_comes_from_the_path_never_continues_a_task(server, tmp_path):
    refused = server.same("learn", text_task(tmp_path / "orders.json", "Other {}", "yes"))
    assert refused.returncode == 2 and "--name orders" in refused.stderr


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
        (["follow", "nothing"], 2, "`same tasks` lists"),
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


def test_the_client_and_the_command_line_start_with_no_heavy_library(server):
    def imported(*arguments):
        environment = server.environment | {"SAME_URL": server.url}
        command = [sys.executable, "-X", "importtime", SAME, *arguments]
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))

    heavy = {"torch", "transformers", "numpy", "PIL", "pyarrow", "fastapi", "matplotlib", "ray"}
    assert imported("tasks") & {*heavy, "httpx"} == {"httpx"}
    assert imported("--help") & {*heavy, "httpx"} == set()
