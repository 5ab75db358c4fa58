import os
import shutil

import pytest
import torch

# Triton reads this when it is first imported, which transformers may do.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--llava-files", help="A folder with all of LLaVA-1.5-7B but its weights.")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of a tiny model, by family."""
    import tiny_models

    return {
        "llava": tiny_models.llava(tmp_path_factory.mktemp("llava")),
        "smolvlm": tiny_models.smolvlm(tmp_path_factory.mktemp("smolvlm")),
    }


@pytest.fixture(scope="session")
def taught(models, tmp_path_factory):
    """A data directory in which the tiny LLaVA has learned `colours` and then `orders`."""
    from live import Server, colour_task, text_task

    folder = tmp_path_factory.mktemp("taught")
    with Server(folder / "data", models["llava"]) as server:
        server.learn("colours", colour_task(folder / "colours.zip"))
        server.learn("orders", text_task(folder / "o.json", "Where is order {}?", "on its way"))
    return folder / "data"


@pytest.fixture(scope="session")
def new_server(models, taught, tmp_path_factory):
    """Makes a server, not yet started, on its own copy of that directory."""
    from live import Server

    def make(**options):
        data_dir = shutil.copytree(taught, tmp_path_factory.mktemp("server") / "data")
        return Server(data_dir, models["llava"], **options)

    return make


@pytest.fixture(scope="session")
def server(new_server):
    """Shared by the tests that change nothing."""
    limits = {"max_request_bytes": 2**21, "max_upload_bytes": 2**21, "max_pixels": 10**6}
    with new_server(fetch_private_hosts="localhost", fetch_seconds=2, **limits) as running:
        yield running


@pytest.fixture(scope="module")
def bench(models):
    """The tiny LLaVA, to train and to ask in this process."""
    from same_server.evaluation.workbench import Workbench
    from same_train.models.options import ModelOptions

    threads = torch.get_num_threads()
    made = Workbench(ModelOptions(model=str(models["llava"]), device="cpu"), 4, threads=1)
    yield made
    made.close()
    torch.set_num_threads(threads)
