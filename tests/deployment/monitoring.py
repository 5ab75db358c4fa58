"""A real Prometheus, set up by the monitoring profile's own files."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from deployment.environments import listening
from deployment.tools import ROOT, run
from live import eventually, tool

MONITORING = ROOT / "docker/monitoring"
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]


def hand_over_key(service, locate):
    """Runs the `metrics-key` service. `locate` says where a container's paths are here."""
    Path(locate("/same/key")).mkdir(exist_ok=True)
    command = [locate(part).replace("$$", "$") for part in service["entrypoint"]]
    run(*command, env={name: value for name, value in service["environment"].items() if value})


@contextmanager
def prometheus(folder: Path, locate, server_port: int):
    """Gives a function that returns a query's series since the start."""
    config = locate((MONITORING / "prometheus.yaml").read_text())
    config = config.replace("server:8000", f"127.0.0.1:{server_port}")
    # Often enough to see a job that takes a second.
    config = re.sub(r"scrape_interval: .*", "scrape_interval: 200ms", config)
    (folder / "prometheus.yml").write_text(config)
    command, start = [tool("prometheus"), "--web.listen-address=127.0.0.1:0"], time.time()

    with listening(command, folder / "prometheus.log", cwd=folder) as port:
        url = f"http://127.0.0.1:{port}"

        def series(query):
            query = query.replace("$__rate_interval", "20s")
            span = {"query": query, "start": start, "end": time.time(), "step": 0.2}
            reply = httpx.get(f"{url}/api/v1/query_range", params=span, timeout=120)
            return reply.raise_for_status().json()["data"]["result"]

        eventually(lambda: httpx.get(f"{url}/-/ready", timeout=120).is_success)
        eventually(lambda: series("up == 1"))
        yield series
