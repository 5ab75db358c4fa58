import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from same_train.errors import InvalidInput
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions


def load(folder, **options):
    return load_model(ModelOptions(model=str(folder), device="cpu", **options))


def test_a_model_is_known_by_its_weights_not_its_place(models, tmp_path):
    moved = shutil.copytree(models["llava"], tmp_path / "moved")
    original = load(models["llava"])[0].foundation
    assert original.mismatch(load(moved, dtype="float32")[0].foundation) is None
    assert "pad" in original.mismatch(load(moved, picture_fit="pad")[0].foundation)
    (moved / "model.safetensors").unlink()
    first, second = (load(moved, random_weights=True)[0].foundation for _ in range(2))
    assert first == second and "base model" in original.mismatch(first)


def test_a_missing_tensor_is_named(models, tmp_path):
    file = shutil.copytree(models["llava"], tmp_path / "model") / "model.safetensors"
    tensors = load_file(file)
    save_file({n: t for n, t in tensors.items() if "1.mlp.up_proj" not in n}, file.with_name("new"))
    file.with_name("new").replace(file)
    with pytest.raises(InvalidInput, match=r"lacks the tensor .*1\.mlp\.up_proj"):
        load(file.parent)


def test_every_name_in_llavas_real_weight_index_is_bound(request, tmp_path):
    """The real files, layer for layer, but narrow."""
    if not (source := request.config.getoption("--llava-files")):
        pytest.skip("needs --llava-files")
    for file in Path(source).glob("*.json"):
        shutil.copyfile(file, tmp_path / file.name)
    settings = json.loads((tmp_path / "config.json").read_text())
    for part in ("text_config", "vision_config"):
        settings[part] |= {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(settings))

    def tail(name):
        return re.sub(r"\b(model|language_model|vision_model)\.", "", name)

    made = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(tmp_path))
    values = {tail(name): torch.randn(t.shape).half() for name, t in made.state_dict().items()}
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    for shard in set(index.values()):
        save_file(
            {n: values[tail(n)] for n, own in index.items() if own == shard}, tmp_path / shard
        )

    base, weights = load(tmp_path)
    loaded = weights.module.state_dict()
    assert len(loaded) == len(index) and base.shape.layers == 32
    assert all(torch.equal(tensor, values[tail(name)]) for name, tensor in loaded.items())
