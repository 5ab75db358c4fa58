"""Keys, teaching, tasks and history."""

import json
import re
import zipfile
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from live import QUICK, colour_task, eventually, llava_row, text_task
from same_client.schemas import (
    Checkpoint,
    CheckpointList,
    Job,
    JobList,
    Progress,
    Score,
    TaskConfig,
)

HOSTILE = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    page.get_by_role("link", name=name).first.click()


def fact(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def key_in(page, role, name):
    tab_to(page, page.get_by_role(role, name=name).last)
    page.keyboard.press("Enter")


def drop(page, *paths):
    """As the operating system does it, so that folders can be read."""
    box, session = page.locator("#dropzone").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        session.send("Input.dispatchDragEvent", event)


def listing(jobs, checkpoints):
    """Stands in for a history that would take hours to make."""

    def prepare(page):
        for path, body in ("tasks", JobList(data=jobs)), ("checkpoints", checkpoints):
            text = body.model_dump_json()
            page.route(re.compile(rf"\d/{path}$"), lambda route, _, t=text: route.fulfill(body=t))

    return prepare


def checkpoint(number, tasks, active):
    return Checkpoint(
        id=f"{number:03}".ljust(12, "a"),
        parent=None,
        created=datetime.now(UTC),
        change=f"learned {tasks[-1]}" if tasks else "the base model",
        tasks=tasks,
        active=active,
        scores={task: Score(loss=0.1, exact_match=at / 100) for at, task in enumerate(tasks)},
        experts={task: {0: 0.5, at + 1: 1.0} for at, task in enumerate(tasks)},
    )


def test_a_key_is_checked_kept_for_the_tab_and_forgotten(visit, server):
    page = visit(f"{server.url}/#history")
    press(page, "Enter the key")
    page.keyboard.type("wröng ключ\n")
    expect(page.get_by_role("dialog")).to_contain_text("does not accept that key")
    page.keyboard.type(f"{server.key}\n")
    expect(page.get_by_role("heading", name="Checkpoints")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Checkpoints")).to_be_visible()
    assert server.key not in page.url + json.dumps(page.context.storage_state())
    press(page, "Lock")
    expect(page.get_by_role("heading", name="This page needs a key")).to_be_visible()
    assert server.key not in page.evaluate("JSON.stringify(sessionStorage)")
    expect(page.get_by_role("table", include_hidden=True)).to_have_count(0)


def test_history_shows_what_the_api_says_and_lets_a_checkpoint_be_tried(visit, server):
    page, active = visit(f"{server.url}/#history", server.key), server.active()

    def row(table, task):
        rows = page.get_by_role("table", name=table).get_by_role("row", name=task)
        return rows.get_by_role("cell")

    before, after = server.job("orders")["report"]["before"], active["scores"]["orders"]
    expected = [f"{before['exact_match']:.0%}", "", f"{after['exact_match']:.0%}"]
    expect(row("Accuracy over time", "orders").last).to_have_text(expected[-1])
    expect(row("Accuracy over time", "orders")).to_have_text(expected)
    numbers = sorted({int(number) for own in active["experts"].values() for number in own})
    for task, shares in active["experts"].items():
        expected = [f"{shares[str(n)]:.0%}" if str(n) in shares else "" for n in numbers]
        expect(row("Experts in use", task)).to_have_text(expected)

    go(page, f"Try {active['parent'][:7]}")
    with page.expect_request(
        lambda request: f"same@{active['parent']}" in (request.post_data or "")
    ):
        page.get_by_label("Message").fill("Where is order 3?")
        press(page, "Send")
    expect(page.get_by_role("article", name="Learned")).to_contain_text("no task fits")


def test_a_folder_or_loose_files_are_packed_and_understood(visit, server, tmp_path):
    folder = tmp_path / "Café test"  # as a path inside the zip, "test" would name a split
    with zipfile.ZipFile(colour_task(tmp_path / "colours.zip")) as archive:
        archive.extractall(folder)
    (folder / "train.json").rename(table := folder / "größen.json")
    page = visit(f"{server.url}/#tasks", server.key)
    name = page.get_by_label("Name", exact=True)

    def pick_folder():
        with page.expect_file_chooser() as chooser:
            press(page, "Choose a folder")
        chooser.value.set_files(folder)

    for give, suggested in [
        (lambda: drop(page, folder), "Cafe_test"),
        (lambda: drop(page, folder / "images", table), "gro_en"),
        (pick_folder, "Cafe_test"),
    ]:
        give()
        expect(fact(page, "Pictures")).to_have_text("40")
        expect(page.get_by_role("region", name="What was understood")).to_contain_text(table.name)
        expect(page.locator("mark")).to_contain_text("red")
        expect(name).to_have_value(suggested)
        press(page, "Discard")
        expect(fact(page, "Pictures")).to_be_hidden()


def test_the_form_explains_bad_rows_and_names_and_keeps_text_as_text(visit, server, tmp_path):
    page = visit(f"{server.url}/#tasks", server.key)
    rows = [llava_row(f"{HOSTILE} {n}", HOSTILE) for n in range(12)]
    (file := tmp_path / f"{HOSTILE}.json").write_text(json.dumps([*rows, llava_row("Why?", "")]))
    drop(page, file)
    expect(page.get_by_role("alert").filter(has_text="row 13")).to_contain_text("answer is empty")
    expect(page.locator("#dropzone")).to_contain_text(file.name)

    (file := tmp_path / "whole.json").write_text(json.dumps(rows))
    drop(page, file)
    expect(page.locator("mark")).to_contain_text(HOSTILE)
    name = page.get_by_label("Name", exact=True)
    for typed, hint in ("a b", "only letters"), ("base", "base model"), ("orders", "continues"):
        name.fill(typed)
        expect(name).to_have_accessible_description(re.compile(hint))
    expect(page.get_by_role("button", name="Continue the task")).to_be_visible()


def test_an_upload_shows_its_progress_and_can_be_abandoned(visit, server, tmp_path):
    page = visit(f"{server.url}/#tasks", server.key)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 50_000}
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", slow)
    drop(page, text_task(tmp_path / "big.json", "Number {}?", "yes", rows=15_000))
    expect(page.get_by_text(re.compile(r"Uploading [1-9]\d?%"))).to_be_visible()
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/preview")):
        press(page, "Discard")
    expect(page.get_by_text("Drop a dataset here")).to_be_visible()


def test_a_new_server_says_what_to_do(visit, server):
    nothing = listing([], CheckpointList(data=[checkpoint(0, [], active=True)]))
    page = visit(f"{server.url}/#history", server.key, nothing)
    expect(page.get_by_text("There are no scores yet.")).to_be_visible()
    expect(page.get_by_text("No task is being served.")).to_be_visible()
    go(page, "Teach a task")
    expect(page.get_by_text("No tasks yet.")).to_be_visible()
    page.goto(f"{server.url}/#tasks/constructor")
    expect(page.get_by_role("heading", name="No such task")).to_be_visible()


def test_a_hundred_tasks_with_long_names_fit_a_phone(visit, server):
    names = [f"{number}".rjust(64, "W") for number in range(100)]
    history = [checkpoint(n, names[:n], active=n == 100) for n in range(80, 101)]
    common = {"name": names[42], "config": TaskConfig(), "examples": 9, "created": "2030-01-01"}
    progress = Progress(stage="training", done=3, total=9, losses=[4, 2, 1], seconds_left=150)
    jobs = [
        Job(id="a", status="failed", error=HOSTILE * 9, files_skipped=[HOSTILE], **common),
        Job(id="b", status="running", progress=progress, **common),
    ]
    page = visit(server.url, server.key, listing(jobs, CheckpointList(data=history)), **PHONE)

    def assert_fits():
        spilling = """[...document.querySelectorAll('html, header, main > section, .card, dialog')]
            .filter(node => node.scrollWidth > Math.min(node.clientWidth, 320))
            .map(node => node.outerHTML.slice(0, 80))"""
        assert page.evaluate(spilling) == []

    page.get_by_label("Message").fill("Where is order 3?")
    press(page, "Send")
    expect(page.get_by_role("article", name="Learned")).to_contain_text("on its way")
    assert_fits()
    go(page, "Tasks")
    page.get_by_role("searchbox").fill("w42")
    expect(page.locator("#task-list li")).to_have_count(1)
    assert_fits()
    go(page, names[42])
    expect(page.get_by_text(HOSTILE * 9)).to_be_visible()
    expect(fact(page, "Time left in this stage")).to_have_text("3 min")
    expect(page.get_by_role("img", name="Training loss, from 4.00 to 1.00")).to_be_visible()
    press(page, "Delete")
    assert_fits()
    press(page, "Keep it")
    go(page, "History")
    expect(page.locator("#accuracy tbody tr")).to_have_count(100)
    assert_fits()


def teach_by_keyboard(page, file, config):
    tab_to(page, page.get_by_role("button", name="Choose files"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(file)
    expect(fact(page, "Examples")).to_have_text(str(len(json.loads(file.read_text()))))
    tab_to(page, page.get_by_text("Options"))
    page.keyboard.press("Enter")
    for option, value in config.items():
        tab_to(page, page.locator(f"[name={option}]"))
        page.keyboard.type(str(value))
    page.keyboard.press("Enter")


def test_a_tasks_whole_life_by_keyboard_alone(visit, new_server, tmp_path):
    question = "Is shop {} open?"
    with new_server(api_key="chat-key") as server:
        page = visit(server.url)
        key_in(page, "button", "Enter the key")
        page.keyboard.type("chat-key\n")
        expect(page.get_by_label("Message")).to_be_visible()
        key_in(page, "link", "Tasks")
        key_in(page, "button", "Enter the key")
        page.keyboard.type(f"{server.key}\n")

        teach_by_keyboard(page, text_task(tmp_path / "hours.json", question, "till six"), QUICK)

        trainer = eventually(server.trainer)
        trainer.suspend()  # or the job could end first
        key_in(page, "button", "Cancel")
        key_in(page, "button", "Cancel the job")
        expect(page.get_by_role("article")).to_contain_text("Cancelled")
        assert server.job("hours")["status"] == "cancelled"
        key_in(page, "button", "Run again")
        expect(page.get_by_role("article")).to_contain_text("Succeeded")
        job = server.job("hours")
        assert job["config"].items() >= QUICK.items()
        score = job["report"]["after"]["exact_match"]
        expect(fact(page, "Exact match")).to_have_text(f"0% → {score:.0%}")
        expect(page.get_by_role("img", name="Training loss")).to_be_visible()

        key_in(page, "button", "Teach it more")
        correction = text_task(tmp_path / "fix.json", question, "no", rows=1)
        teach_by_keyboard(page, correction, {"learning_rate": QUICK["learning_rate"]})
        expect(page.get_by_role("article")).to_have_count(2)
        assert server.ended("hours")["status"] == "succeeded", server.job("hours")
        expect(page.get_by_role("article").first).to_contain_text("It continued the task")
        expect(page.get_by_role("article").first).to_contain_text("none were held out")

        key_in(page, "link", "Ask it")
        tab_to(page, page.get_by_label("Message"))
        page.keyboard.type("Is shop 0 open?\n")
        expect(page.get_by_role("article", name="Learned").locator(".text")).to_have_text("no")

        earlier = server.job("orders")["checkpoint"]
        key_in(page, "link", "History")
        key_in(page, "button", f"Roll back to {earlier[:7]}")
        expect(page.get_by_role("alertdialog")).to_contain_text("No longer served: hours.")
        key_in(page, "button", re.compile("^Roll back$"))
        expect(page.get_by_role("status")).to_have_text(f"Now serving {earlier[:7]}.")
        assert server.active()["id"] == earlier

        key_in(page, "link", "Tasks")
        key_in(page, "link", "hours Not served")
        key_in(page, "button", "Delete")
        page.keyboard.press("Enter")  # a second, careless press declines
        expect(page.get_by_role("alertdialog")).to_be_hidden()
        assert server.job("hours")
        key_in(page, "button", "Delete")
        key_in(page, "button", "Delete for good")
        expect(page.get_by_role("status")).to_have_text("Deleted hours.")
        expect(page.get_by_role("link", name="hours")).to_have_count(0)
        assert server.http.get("/tasks/hours").status_code == 404
