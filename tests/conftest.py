import os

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
