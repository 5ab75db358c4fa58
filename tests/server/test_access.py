"""Who may do what."""

import re
import socket
import stat

import httpx
import pytest

from live import with_picture
from tiny_models import picture

OPEN = {("GET", "/health")}


def routes(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    return {(method.upper(), re.sub("{.*}", "x", path)) for path in paths for method in paths[path]}


@pytest.fixture(scope="module")
def keyed(new_server):
    with new_server(api_key="chat-key", admin_key="admin-key") as running:
        yield running


def test_every_route_needs_its_key(keyed):
    assert len(routes(keyed)) >= 16
    for method, path in routes(keyed):
        for_chat = path.startswith("/v1/") or path == "/metrics"
        for key in (None, "wrong", "chat-key", "admin-key"):
            headers = {"authorization": f"Bearer {key}"} if key else {}
            response = httpx.request(method, keyed.url + path, headers=headers)
            admitted = (
                (method, path) in OPEN or key == "admin-key" or (for_chat and key == "chat-key")
            )
            assert (response.status_code != 401) == admitted, (method, path, key)
            assert response.status_code < 500


def test_on_loopback_chat_needs_no_key_but_the_rest_does(server):
    assert httpx.get(f"{server.url}/v1/models").status_code == 200
    assert httpx.get(f"{server.url}/tasks").json()["error"]["code"] == "invalid_api_key"
    assert stat.S_IMODE((server.data_dir / "admin.key").stat().st_mode) == 0o600


def test_off_loopback_a_chat_key_is_generated(tmp_path):
    from same_server.keys import Keys
    from same_server.settings import Settings

    keys = Keys.of(Settings(data_dir=tmp_path, host="0.0.0.0"))
    assert keys.api == (tmp_path / "api.key").read_text().strip()
    assert not keys.admit(b"", as_admin=False) and not keys.admit(keys.api.encode(), as_admin=True)


@pytest.mark.parametrize(
    "headers",
    [{"origin": "https://elsewhere.example"}, {"origin": "null"}, {"host": "rebound.example"}],
)
def test_a_page_on_another_origin_is_refused(server, headers):
    assert httpx.get(f"{server.url}/v1/models", headers=headers).status_code == 403
    assert httpx.get(f"{server.url}/v1/models", headers={"origin": server.url}).status_code == 200


@pytest.mark.parametrize(("key", "status"), [("wrong", b"401"), ("admin-key", b"413")])
def test_a_refusal_does_not_wait_for_the_body(keyed, key, status):
    with socket.create_connection(("127.0.0.1", httpx.URL(keyed.url).port), timeout=10) as raw:
        head = f"POST /tasks HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\n"
        raw.sendall(f"{head}content-length: {2**40}\r\n\r\n".encode())
        assert raw.recv(100).split()[1] == status


def test_a_chunked_body_is_counted(server):
    chunks = (bytes(2**16) for _ in range(33))
    assert server.http.post("/v1/chat/completions", content=chunks).status_code == 413


def test_the_log_holds_no_key_prompt_or_picture(keyed):
    content = with_picture(picture(3).data, "a secret question")
    reply = keyed.ask(content)
    keyed.http.get("/tasks/a-secret-path")
    log = keyed.log.read_text()
    assert reply._request_id in log
    for secret in ("secret", "admin-key", content[0]["image_url"]["url"][-40:]):
        assert secret not in log
