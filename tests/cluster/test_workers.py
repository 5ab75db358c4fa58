"""`same train --workers` on a real cluster, which it joins by its address."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import torch
from safetensors.torch import load_file

from live import SAME, clean_environment, colour_task, text_task
from same_client import TaskConfig
from same_server.jobs.unqueued import learn_dataset
from same_server.settings import TrainingSettings
from same_train.checkpoints.store import Store
from same_train.rules.history import History

# Of each tensor's norm. Sums are taken in another order, and some results stored in 16 bits.
TOLERANCE = 5e-4

# As `ray start` would, but on loopback and with no probes.
CLUSTER = """
import json, os, sys
from same_server.cluster.connection import connected
from same_server.settings import TeamSettings

with connected(TeamSettings(workers=2, threads=1, device="cpu")):
    import ray

    access = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
    access["SAME_RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    print(json.dumps(access), flush=True)
    sys.stdin.read()
"""


@contextmanager
def cluster():
    """Yields a function that waits for it to start, and returns the variables that reach it."""
    command, pipe = [sys.executable, "-c", CLUSTER], subprocess.PIPE
    with subprocess.Popen(command, env=clean_environment(), stdin=pipe, stdout=pipe) as process:
        yield lambda: json.loads(process.stdout.readline())


def test_two_workers_learn_what_one_does(models, tmp_path):
    model, alone, together = str(models["llava"]), tmp_path / "alone", tmp_path / "together"
    # An odd batch is shared unevenly, and its answers differ in length.
    options = {"epochs": 2, "learning_rate": 0.003, "batch_size": 5}
    colours = colour_task(tmp_path / "colours.zip")

    def learn_alone(name, path):
        settings = TrainingSettings(model=model, data_dir=alone, dtype="float32")
        with Store(alone).scratch() as folder:
            job = learn_dataset(name, path, TaskConfig(**options), settings, folder, lambda _: None)
        assert job.status == "succeeded", job.error
        return job

    with cluster() as access:
        # SAME's rules act only from the second task on.
        learn_alone("orders", text_task(tmp_path / "o.json", "Where is order {}?", "on its way"))
        shutil.copytree(alone, together)
        flags = options | {"workers": 2, "model": model, "data_dir": "together", "dtype": "float32"}
        command = [SAME, "train", colours.name, "--json"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        environment = clean_environment(**access())
        ended = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900
        )
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("training...") == 1
    one, two = learn_alone("colours", colours), json.loads(ended.stdout)
    assert two["status"] == "succeeded" and two["report"]["steps"] == one.report.steps
    assert two["report"]["older_experts"] > 0

    assert len(Store(together).history()) == 3

    expected, found = tensors(alone), tensors(together)
    assert expected.keys() == found.keys()
    errors = {name: (found[name] - own).norm() / own.norm() for name, own in expected.items()}
    # With no error at all, each worker would have taken the whole batch.
    assert all(error < TOLERANCE for error in errors.values()) and any(errors.values()), errors


def tensors(data_dir):
    """The newest task's experts, and SAME's statistics."""
    store = Store(data_dir)
    manifest, found = store.manifest(store.pointer().active), {}
    for digest in manifest.tasks[-1].routes[0].files:
        found |= load_file(store.verified(digest))
    statistics = load_file(store.verified(manifest.statistics))
    history = History.from_tensors(statistics, torch.device("cpu"))
    for place, own in history.covariances.items():
        # As a matrix, since an eigenvector's sign is arbitrary.
        found[place] = own.vectors * own.values @ own.vectors.T
        found[*place, "trace"], found[*place, "count"] = own.trace, own.count
    found["importance"] = history.importance
    return {name: own.double() for name, own in found.items()}


def test_without_ray_the_flags_say_what_to_install(tmp_path):
    hidden = "import sys; sys.modules['ray'] = None; from same_server.cli.main import app; app()"
    for arguments in (["serve", "--replicas=2", "--port=0"], ["train", __file__, "--workers=2"]):
        command = [sys.executable, "-c", hidden, *arguments, f"--data-dir={tmp_path}"]
        ended = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
        assert ended.returncode == 2 and "same-serve[ray]" in ended.stderr
