"""The chat page, against the tiny model."""

import json

import httpx
from playwright.sync_api import expect

from live import COLOUR_QUESTION, COLOURS, eventually, with_picture
from tiny_models import picture

HOSTILE = "<img src=x onerror=alert(1)><b>bold</b>"
CHAT = "**/v1/chat/completions"


def sides(page):
    return [page.get_by_role("article", name=name).last for name in ("Base model", "Learned")]


def ask(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def answered(page):
    for side in sides(page):
        expect(side).to_have_attribute("aria-busy", "false")
    return [side.locator(".text").text_content() for side in sides(page)]


def attach(page, name, data, kind="image/png"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add a picture").press("Enter")
    chooser.value.set_files({"name": name, "mimeType": kind, "buffer": data})


def test_both_sides_answer_a_picture_and_each_keeps_its_own_history(visit, server):
    page, red, sent = visit(server.url), picture(99, colour=COLOURS["red"]).data, []
    page.on("request", lambda request: request.post_data and sent.append(request.post_data_json))
    expect(page.get_by_role("heading", name="Ask once")).to_be_visible()
    attach(page, "red.png", red)
    expect(page.get_by_role("button", name="Remove red.png")).to_be_visible()
    ask(page, COLOUR_QUESTION)
    base, learned = answered(page)

    question = with_picture(red, COLOUR_QUESTION)
    reply = server.ask(question)
    assert learned == reply.choices[0].message.content == "red"
    assert base == server.answer(question, "same:base", max_tokens=None) != learned
    expect(sides(page)[1].get_by_title(reply.model)).to_have_text("colours")
    expect(sides(page)[1]).to_contain_text(f"gate {reply.gate_confidence:.2f}")

    page.get_by_role("combobox").select_option("same:orders")
    ask(page, "Where is order 7?")
    answered(page)
    expect(sides(page)[1]).to_contain_text("asked by name")
    second = {body["model"]: body["messages"] for body in sent[2:]}
    assert second["same:base"][1] == {"role": "assistant", "content": base}
    assert second["same:orders"][1] == {"role": "assistant", "content": "red"}

    page.get_by_role("button", name="New chat").click()
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_pasted_picture_can_be_removed_and_shift_enter_does_not_send(visit, server):
    page = visit(server.url, permissions=["clipboard-write"])
    copy = """bytes => navigator.clipboard.write([new ClipboardItem(
        {"image/png": new Blob([Uint8Array.from(bytes)], {type: "image/png"})})])"""
    page.get_by_label("Message").click()
    page.evaluate(copy, list(picture(1).data))
    page.keyboard.press("ControlOrMeta+V")
    page.get_by_role("button", name="Remove").click()
    page.keyboard.press("Enter")
    page.keyboard.press("Shift+Enter")
    expect(page.get_by_label("Message")).to_have_value("\n")
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_refused_turn_says_why_and_does_not_spoil_the_next(visit, server):
    page = visit(server.url)
    attach(page, "notes.txt", b"words", "text/plain")
    expect(page.get_by_role("status")).to_contain_text("Not a picture: notes.txt")
    attach(page, f"{HOSTILE}.png", b"no picture")
    expect(page.get_by_alt_text(HOSTILE)).to_be_visible()
    ask(page, HOSTILE)
    expect(sides(page)[1].locator(".error")).to_contain_text("picture")
    expect(page.get_by_text(HOSTILE, exact=True)).to_be_visible()
    answered(page)
    ask(page, "Where is order 3?")
    assert answered(page)[1] == "on its way"


def test_stopping_keeps_what_came_and_hangs_up(visit, relay):
    page, relay.stalling = visit(relay.url), True
    ask(page, "Where is order 3?")
    expect(sides(page)[1]).to_contain_text("orders")
    eventually(lambda: len(relay.open_answers) == 2)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.", exact=True)).to_have_count(2)
    part = answered(page)[1]
    assert part and part != "on its way" and "on its way".startswith(part)
    eventually(lambda: not relay.open_answers)
    ask(page, "And order 4?")
    page.keyboard.press("Escape")
    expect(page.get_by_text("Stopped.", exact=True)).to_have_count(4)


def test_the_server_goes_away_in_mid_answer_and_comes_back(visit, relay):
    page, relay.stalling = visit(relay.url), True
    ask(page, "Where is order 3?")
    expect(sides(page)[1]).to_contain_text("orders")
    relay.cut()
    expect(sides(page)[1]).to_contain_text("The connection was lost.")
    banner = page.get_by_role("alert").filter(has_text="cannot be reached")
    expect(banner).to_be_visible()
    relay.down = relay.stalling = False
    expect(banner).to_be_hidden()
    sides(page)[1].get_by_role("button", name="Try again").click()
    assert answered(page)[1] == "on its way"


def test_an_error_event_follows_the_text_before_it(visit, server):
    choice = {"delta": {"content": HOSTILE}, "finish_reason": None}
    chunk = {"model": "same:base", "gate_confidence": 0.75, "choices": [choice]}
    error = {"error": {"message": f"The engine has stopped. {HOSTILE}"}}
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in (chunk, error))
    page = visit(server.url)
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"))
    ask(page, "Hello")
    assert answered(page) == [HOSTILE, HOSTILE]
    expect(sides(page)[1]).to_contain_text("no task fits")
    expect(sides(page)[1].locator(".error")).to_have_text(error["error"]["message"])


def test_the_policy_refuses_markup_and_only_the_consoles_files_are_open(browser, server):
    page = browser.new_page()
    policy = page.goto(server.url).headers["content-security-policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert "default-src 'none'" in policy and sources == {"'none'", "'self'", "data:", "'script'"}
    write = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    assert page.evaluate(write) == "TypeError"
    page.close()
    for path in ("%2e%2e/keys.py", "%2e%2e/tasks", "chat"):
        assert httpx.get(f"{server.url}/console/{path}").status_code == 404
