import select
import socket

import pytest


@pytest.fixture(autouse=True)
def nothing_is_asked_of_the_outside(monkeypatch):
    """Ray's requests for cloud metadata, were it to make any, would come to this proxy."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield
        assert not select.select([proxy], [], [], 0)[0], proxy.accept()[0].recv(200)
