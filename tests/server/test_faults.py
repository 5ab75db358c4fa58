"""Faults that only the inside of a server can cause."""

import asyncio
import errno
import os

import pytest
import torch
from fastapi.testclient import TestClient

from live import QUICK, text_task
from same_client import TaskConfig
from same_server.api.app import create_app
from same_server.api.errors import describe
from same_server.host import ModelHost
from same_server.jobs.intake import as_succeeded, check_dataset, new_job
from same_server.jobs.process import Trainer
from same_server.jobs.trainer import explain
from same_server.service import Service
from same_server.settings import Settings
from same_server.sharing import Sharing
from same_train.checkpoints.store import Store
from same_train.models.loading import load_model


@pytest.fixture
def settings(models, tmp_path):
    threads = torch.get_num_threads()
    yield Settings(model=str(models["smolvlm"]), data_dir=tmp_path / "data", threads=1)
    torch.set_num_threads(threads)


def test_when_the_engine_dies_health_fails_and_requests_get_an_error(settings):
    service = Service(ModelHost(settings))
    with TestClient(create_app(service), base_url="http://localhost") as http:
        assert http.get("/health").status_code == 200
        service.host.engine.scheduler.schedule = lambda: 1 / 0
        body = {"messages": [{"role": "user", "content": "Hello"}]}
        for _ in ("the open request", "a later one"):
            assert (
                http.post("/v1/chat/completions", json=body).json()["error"]["code"]
                == "unavailable"
            )
        assert http.get("/health").status_code == 503


def test_the_trainer_can_take_the_servers_weights_as_on_a_gpu(settings, tmp_path):
    base, weights = load_model(settings)
    task, examples = text_task(tmp_path / "t.json", "Say {}", "yes"), tmp_path / "examples"
    job = new_job(
        "shared", TaskConfig(**QUICK), check_dataset(base, settings, task, examples, None)
    )
    # With random weights of its own, the trainer would record another model.
    unloadable = settings.model_copy(update={"random_weights": True})
    trainer = Trainer(unloadable, weights, Sharing(base.backend.device, 1))
    assert asyncio.run(trainer.run(job, examples, lambda progress: None)) is None
    store = Store(settings.data_dir)
    assert store.manifest(as_succeeded(job, store).checkpoint).foundation == base.foundation


def test_a_full_disk_is_named():
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/a/server/path")
    assert explain(full) == describe(full)[1].error.message == "The data directory's disk is full."
