"""Fetching pictures from a mock server on loopback, which the server may reach as `localhost`."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from live import COLOUR_QUESTION, COLOURS
from same_server.api.picture_urls import is_public
from tiny_models import picture


class Site(BaseHTTPRequestHandler):
    hosts: list[str] = []

    def do_GET(self):
        self.hosts.append(self.headers["host"])
        port = self.server.server_port
        moves = {"/moved": "/red", "/loop": "/loop", "/inward": f"http://127.0.0.1:{port}/red"}
        self.send_response(302 if self.path in moves else 404 if self.path == "/gone" else 200)
        self.send_header("location", moves.get(self.path, ""))
        self.end_headers()
        with suppress(OSError):
            if self.path == "/red":
                self.wfile.write(picture(5, colour=COLOURS["red"]).data)
            if self.path == "/huge":
                self.wfile.write(bytes(2**22))
            for _ in range(50 if self.path == "/drip" else 0):
                self.wfile.write(b"x")
                time.sleep(0.1)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site.server_port
        site.shutdown()


def about(url):
    return [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": COLOUR_QUESTION},
    ]


def test_a_picture_is_fetched_through_a_redirect(server, port):
    assert server.answer(about(f"http://localhost:{port}/moved")) == "red"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("127.0.0.1:{}/red", "private or local"),
        ("2130706433:{}/red", "private or local"),
        ("[::ffff:127.0.0.1]:{}/red", "private or local"),
        ("localhost:{}/inward", "private or local"),
        ("localhost:{}/loop", "redirects more than"),
        ("localhost:{}/gone", "status 404"),
        ("localhost:{}/huge", "max_request_bytes"),
        ("localhost:{}/drip", "within 2 s"),
    ],
)
def test_refusals(server, port, url, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        server.ask(about("http://" + url.format(port)))
    assert refusal.value.status_code in (400, 413)
    assert set(Site.hosts) <= {f"localhost:{port}"}


def test_which_addresses_count_as_public():
    """Only parses them."""
    private = ["10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0"]
    private += ["224.0.0.1", "::1", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"]
    assert not any(map(is_public, private))
    assert is_public("93.184.215.14") and is_public("2600::1")
