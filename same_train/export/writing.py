"""Writes an export's files. It needs no base model, and reads none of a task's examples."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import safetensors.torch

from same_kernels.interface import Shape
from same_train.errors import BadCheckpoint
from same_train.export import loader
from same_train.export.copying import standalone
from same_train.export.selection import Selection, check_empty
from same_train.route_weights import RouteWeights, Tensors, read_route

_PACKAGE = "same_loader"
_LIBRARIES = ("numpy", "peft", "pillow", "safetensors", "torch", "transformers")
# peft would take routed experts for plain LoRA, and drop their routers. With no such file it would
# look for an adapter of the folder's name on the hub. With this one it stops, and quotes it.
_NOT_PLAIN_LORA = {"peft_type": f"routed experts, not plain LoRA: use {_PACKAGE}.load (README.md)"}

_README = """\
# {task}

A task that same-serve learned on `{model}`, as routed LoRA experts.
peft cannot load them by itself. Install `requirements.txt`, and in this folder run:

```python
from {package} import load

task = load("."{base})
print(task.answer([{{"role": "user", "content": "Hello"}}]))
```

For pictures, `content` is a list such as `[pathlib.Path("photo.jpg"), "What is this?"]`. `load`
also takes `device` and `dtype`. `task.model(**task.inputs(messages)).logits` gives logits.
"""


def write_export(selection: Selection, folder: Path) -> None:
    files = {name: text.encode() for name, text in _texts(selection).items()}
    files[loader.EXPERTS_FILE] = safetensors.torch.save(_named(_read(selection)))
    check_empty(folder)
    # In place, since the folder may be a mount point or the working directory.
    (folder / _PACKAGE).mkdir(parents=True)
    try:
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except BaseException:
        for name in files:
            (folder / name).unlink(missing_ok=True)
        shutil.rmtree(folder / _PACKAGE)
        raise


def _texts(selection: Selection) -> dict[str, str]:
    model = selection.foundation.model
    base = "" if "/" in model else f', base="path/to/{model}"'
    description = {"format": loader.FORMAT} | selection.description
    return {f"{_PACKAGE}/{name}": text for name, text in standalone(loader.__name__).items()} | {
        "README.md": _README.format(
            task=selection.task.name, model=model, package=_PACKAGE, base=base
        ),
        # Without a build's suffix, such as +cpu.
        "requirements.txt": "".join(f"{n}=={version(n).partition('+')[0]}\n" for n in _LIBRARIES),
        "adapter_config.json": json.dumps(_NOT_PLAIN_LORA) + "\n",
        loader.DESCRIPTION_FILE: json.dumps(description, indent=2) + "\n",
    }


def _read(selection: Selection) -> RouteWeights:
    route = selection.route

    def read(digest: str) -> Tensors:
        return safetensors.torch.load_file(selection.store.verified(digest))

    # Any expert shows the only sizes that reading a route needs.
    widths = {name.split(".", 2)[-1]: own.shape[-1] for name, own in read(route.files[0]).items()}
    if not {"gate_up.shrink", "down.shrink"} <= widths.keys():
        raise BadCheckpoint(f"File {route.files[0]} holds no whole expert.")
    hidden, ffn = widths["gate_up.shrink"], widths["down.shrink"]
    unused = dict.fromkeys(("heads", "kv_heads", "head_size", "vocab", "context", "norm_eps"), 0)
    shape = Shape(len(route.layers), hidden, ffn, **unused)
    return read_route(route, read, shape, selection.foundation.rank)


def _named(weights: RouteWeights) -> Tensors:
    """In float16, as checkpoints hold them."""
    return {
        name: tensor.half()
        for layer, stacks in enumerate(weights)
        for group, stack in stacks.items()
        for name, tensor in zip(loader.stack_names(layer, group), stack, strict=True)
    }
