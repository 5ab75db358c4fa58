"""The Compose files, as Compose itself reads them."""

import re
import shutil

import pytest

from deployment.image import assignments
from deployment.monitoring import MONITORING, PANELS, hand_over_key
from deployment.tools import ROOT, compose
from same_server.settings import Settings

SETTINGS = {f"SAME_{name.upper()}" for name in Settings.model_fields}


@pytest.fixture
def docker(source):
    return source / "docker"


def test_by_default_it_is_one_server_on_one_gpu_and_on_loopback(docker):
    [server] = compose(docker, profiles=())["services"].values()
    [gpu] = server["deploy"]["resources"]["reservations"]["devices"]
    assert gpu == {"driver": "nvidia", "count": 1, "capabilities": ["gpu"]}
    assert server["environment"]["SAME_DEVICE"] == "cuda"
    assert server["environment"]["SAME_ADMIN_KEY"] is server["environment"]["SAME_API_KEY"] is None
    ports = [p for own in compose(docker)["services"].values() for p in own.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_cpu_variant_asks_for_no_gpu_and_shares_no_volume(docker):
    gpu, cpu = compose(docker), compose(docker, "compose.cpu.yaml")
    server = cpu["services"]["server"]
    assert "deploy" not in server and server["environment"]["SAME_DEVICE"] == "cpu"
    assert server["build"]["args"].keys() <= assignments("ARG").keys()
    assert cpu["volumes"]["data"]["name"] != gpu["volumes"]["data"]["name"]


def test_every_variable_is_a_real_setting(docker):
    files = [*docker.glob("compose*.yaml"), docker / "Dockerfile", ROOT / "docs/deployment.md"]
    text = "".join(file.read_text() for file in files)
    named = {*re.findall(r"\bSAME_\w+", text), *re.findall(r"\$\{(\w+):-", text)}
    named |= compose(docker)["services"]["server"]["environment"].keys()
    assert named - SETTINGS == {"HF_TOKEN"}


def test_settings_come_from_the_shell_and_from_the_env_file(docker, tmp_path):
    folder = shutil.copytree(docker, tmp_path / "docker")
    (folder / ".env").write_text("SAME_API_KEY=a\nSAME_MAX_N=3\nSAME_PORT=9000\nSAME_HOST=0.0.0.0")
    services = compose(folder, SAME_ADMIN_KEY="b", SAME_DRAIN_SECONDS="300")["services"]
    server = services["server"]
    expected = {"API_KEY": "a", "ADMIN_KEY": "b", "MAX_N": "3", "PORT": "8000"}
    assert {name: server["environment"][f"SAME_{name}"] for name in expected} == expected
    [port] = server["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("0.0.0.0", "9000", 8000)
    assert server["stop_grace_period"] == "6m0s"

    hand_over_key(services["metrics-key"], lambda text: text.replace("/same", str(tmp_path)))
    assert (tmp_path / "key/api.key").read_text() == "a"


def test_all_that_the_image_writes_is_on_a_volume(docker):
    mounts = compose(docker)["services"]["server"]["volumes"]
    kept = tuple(f"{mount['target']}/" for mount in mounts if mount["type"] == "volume")
    for name in ("SAME_DATA_DIR", "HF_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"):
        assert f"{assignments('ENV')[name]}/".startswith(kept)


def test_images_are_pinned_and_mounted_files_exist(docker):
    for service in compose(docker)["services"].values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or (docker / mount["source"]).exists()


def test_the_dashboard_reads_the_source_that_grafana_is_given():
    [uid] = re.findall(r"uid: (\S+)", (MONITORING / "grafana-source.yaml").read_text())
    assert {panel["datasource"]["uid"] for panel in PANELS} == {uid}
