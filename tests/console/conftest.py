"""Chromium, and a connection to the server that a test can stall or cut."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from live import tool

PATIENCE_MILLISECONDS = 120_000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


# Not for the whole session: Playwright's event loop would stop other tests from running theirs.
@pytest.fixture(scope="module")
def browser():
    chromium = tool("chromium")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens the console. A script error, a breach of its policy or a foreign request fails."""
    contexts, faults = [], []

    def open_page(url, key=None, prepare=lambda page: None, **options):
        def watch_request(request):
            if urlsplit(request.url)[:2] != urlsplit(url)[:2]:
                faults.append(request.url)

        def watch_log(message):
            # Refusals by the server are logged too, and tests provoke those.
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", faults.append)
        page.on("request", watch_request)
        page.on("console", watch_log)
        # Playwright catches file pickers only some time after it has a listener for them.
        page.on("filechooser", lambda chooser: None)
        prepare(page)
        page.goto(url)
        if key:
            page.get_by_role("banner").get_by_role("button", name="Unlock").click()
            page.get_by_label("Key", exact=True).fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("dialog")).to_be_hidden()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


class Relay:
    """Passes bytes on. While `stalling`, an answer gets no further than its first event."""

    def __init__(self, server):
        self.stalling, self.down, self.open_answers = False, False, set()
        self._port, self._sockets = urlsplit(server.url).port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.down = True
        self._close(*self._sockets)

    def close(self):
        self._close(self._listener, *self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += near, far
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(2**16)) and not self.down:
                if self.stalling and b"chat.completion.chunk" in data:
                    self.open_answers.add(sink)
                    sink.sendall(data[: data.index(b"}\n\n") + 3])
                    return
                sink.sendall(data)
        self.open_answers.discard(source)
        self._close(source, sink)

    def _close(self, *sockets):
        for own in sockets:
            with suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)
            own.close()


@pytest.fixture
def relay(browser, server):
    relay = Relay(server)
    yield relay
    relay.close()
