"""`same export`, and its files in a process that cannot import any of our packages."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers as hf
from PIL import Image
from typer.testing import CliRunner

from backends import BACKENDS
from live import COLOUR_QUESTION, COLOURS
from rigs import random_route, sequence_of
from same_kernels.interface import PAGE
from same_server.cli.main import app
from same_server.engine.bank import pack_route
from same_server.engine.capacity import Capacity
from same_server.engine.runner import Runner
from same_server.engine.scheduler import Scheduler
from same_train.chat import Message, Picture
from same_train.checkpoints.files import digest_of
from same_train.checkpoints.manifest import Manifest, Route
from same_train.checkpoints.store import Store
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions
from same_train.models.pixels import PixelMaker
from same_train.models.smolvlm import SmolVlm
from same_train.route_weights import Stack, name_tensors
from tiny_models import SMOLVLM, TEXT, VISION, picture

STORED = Path(__file__).parent.parent / "server/format_1"
make_backend, TOLERANCE = BACKENDS["cpu-float32"]
SETTINGS = {
    "llava": ("llava", {}),
    "llava-padded": ("llava", {"picture_fit": "pad", "rank": 4}),
    "smolvlm": ("smolvlm", {}),
    "smolvlm-small": ("smolvlm", {"picture_fit": "crop", "picture_size": 32}),
}
CONVERSATIONS = [
    [("user", ["Typed <image> and </s> and <end_of_utterance> stay text."])],
    [
        ("system", ["Be brief."]),
        ("user", [picture(1, (150, 70)).data, "What is this?"]),
        ("assistant", ["A blotch."]),
        ("user", [picture(2, (40, 90)).data, "And this?"]),
    ],
]

ELSEWHERE = """
import re
import sys
from pathlib import Path

ours = ["same_client", "same_kernels", "same_server", "same_train", "pydantic", "numba"]
sys.modules.update(dict.fromkeys(ours))

import torch
from peft import PeftModel
from same_loader import load
from transformers import AutoModelForImageTextToText

def failure(call):
    try:
        call()
    except Exception as error:
        return str(error)

work = Path(sys.argv[1])
bases, conversations, trained_on, questions = torch.load(work / "asked.pt")
results = {}
for name, base in bases.items():
    task = load(work / name, base)
    results[name] = [task.model(**task.inputs(own)).logits[0, -1] for own in conversations]
half = load(work / name, base, dtype=torch.bfloat16)
results["bfloat16"] = half.model(**half.inputs(conversations[1])).logits[0, -1]

readme = Path("README.md").read_text().split("```")[1].removeprefix("python")
exec(re.sub(r"path/to/\\w+", trained_on, readme))
results["answers"] = [task.answer(own) for own in questions]
results["first tokens"] = [
    task.model(**task.inputs(own)).logits[0, -1].log_softmax(-1).max().item() for own in questions
]
plain = AutoModelForImageTextToText.from_pretrained(trained_on)
results["plain peft"] = failure(lambda: PeftModel.from_pretrained(plain, "."))
results["other base"] = failure(lambda: load(".", bases["smolvlm"]))
results["no base"] = failure(lambda: load("."))
torch.save(results, work / "results.pt")
"""


def export(data_dir, task, folder, *options):
    arguments = ["export", task, folder, "--data-dir", data_dir, *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def store_routes(data_dir, base, routes):
    """A task `random` with these routes, whose experts are spread over two files each."""
    store, staged, records = Store(data_dir), {}, []
    store.start(base.foundation)

    def stage(tensors):
        safetensors.torch.save_file(tensors, path := data_dir / f"staged-{len(staged)}")
        staged[digest := digest_of(path)] = path
        return digest

    for weights in routes:
        numbers = [range(len(stacks["down"].shrink)) for stacks in weights]
        named = name_tensors(weights, numbers).items()
        halves = [{n: t for n, t in named if int(n.split(".")[1]) % 2 == k} for k in (0, 1)]
        layers = tuple(tuple((n, n % 2) for n in own) for own in numbers)
        records.append(Route(files=tuple(map(stage, halves)), layers=layers))
    stored = json.loads((STORED / "data/checkpoints/23ce6b0d08fa.json").read_text())
    changes = {"name": "random", "routes": tuple(records)}
    task = Manifest.migrated(stored).tasks[0].model_copy(update=changes)
    first = store.pointer().active
    store.commit(store.manifest(first).child(first, "learned random", (task,)), staged)


def storable_route(base, seed):
    return [
        {group: Stack(*(part.half().float() for part in stack)) for group, stack in stacks.items()}
        for stacks in random_route(base.shape, seed, base.foundation.rank)
    ]


@torch.inference_mode()
def engine_logits(base, weights, route):
    runner = Runner(base, weights, Capacity(4, 256, 2, 40 * PAGE))
    packed, logits = pack_route("random", route, base.backend), []
    for turns in CONVERSATIONS:
        conversation = [
            Message(role, tuple(Picture(p) if isinstance(p, bytes) else p for p in parts))
            for role, parts in turns
        ]
        scheduler = Scheduler(runner.pages, 2, 4, 256)
        prompt = base.renderer.question(conversation)
        scheduler.add(sequence_of(base, prompt, runner.encode_picture, packed))
        logits.append(runner.logits(scheduler.schedule())[0].clone())
    return logits


def messages(turns):
    return [{"role": role, "content": parts} for role, parts in turns]


def test_exports_answer_elsewhere_as_the_server_does(models, tmp_path):
    expected = {}
    for name, (family, options) in SETTINGS.items():
        base, weights = load_model(
            ModelOptions(model=str(models[family]), **options), make_backend()
        )
        routes = [storable_route(base, seed) for seed in (1, 2, 3)]
        store_routes(data_dir := tmp_path / f"{name}-data", base, routes)
        assert export(data_dir, "random", tmp_path / name, "--route", 2).exit_code == 0
        expected[name] = engine_logits(base, weights, routes[1])
    for options, cause in [((), "from 1 (the oldest) to 3"), (("--route", 0), "no --route 0")]:
        refused = export(data_dir, "random", tmp_path / "refused", *options)
        assert refused.exit_code == 2 and cause in refused.stderr

    data_dir = shutil.copytree(STORED / "data", tmp_path / "data")
    exported = json.loads(export(data_dir, "colours", tmp_path / "colours", "--json").stdout)
    questions = [
        messages([("user", [picture(99, colour=colour).data, COLOUR_QUESTION])])
        for colour in COLOURS.values()
    ]
    bases = {name: str(models[family]) for name, (family, _) in SETTINGS.items()}
    asked = bases, list(map(messages, CONVERSATIONS)), str(STORED / "model"), questions
    torch.save(asked, tmp_path / "asked.pt")
    command = [sys.executable, "-c", ELSEWHERE, tmp_path]
    ran = subprocess.run(command, cwd=exported["folder"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    results = torch.load(tmp_path / "results.pt")

    for name, rows in expected.items():
        for ours, theirs in zip(rows, results[name], strict=True):
            assert (theirs - ours).abs().max() < TOLERANCE * ours.abs().max(), name
    assert (results["bfloat16"] - ours).abs().max() < 0.1 * ours.abs().max()
    # What a running server gave for the same questions, in 16 bits.
    served = json.loads((STORED / "answers.json").read_text())[:2]
    assert results["answers"] == [text for _, text, _ in served]
    assert results["first tokens"] == pytest.approx([own[0] for *_, own in served], rel=0.05)
    assert "not plain LoRA: use same_loader.load" in results["plain peft"]
    assert "has other weights" in results["other base"] and "`base`" in results["no base"]


def test_it_holds_one_tasks_experts_and_no_examples(tmp_path):
    data_dir = shutil.copytree(STORED / "data", tmp_path / "data")
    (folder := tmp_path / "empty").mkdir()
    assert export(data_dir, "orders", folder).exit_code == 0
    assert {own.name for own in folder.iterdir()} == {
        *("README.md", "adapter_config.json", "experts.safetensors"),
        *("requirements.txt", "same_loader", "task.json"),
    }
    everything = b"".join(own.read_bytes() for own in folder.rglob("*.*"))
    assert not any(text in everything for text in (b"Where is order", b"on its way", b"colours"))


def test_refusals_touch_nothing(tmp_path):
    data_dir, out = shutil.copytree(STORED / "data", tmp_path / "data"), tmp_path / "out"
    (tmp_path / "used").mkdir()
    (kept := tmp_path / "used/README.md").write_text("mine")
    store = Store(data_dir)
    first = store.pointer().checkpoints[0]
    for arguments, cause in [
        ((data_dir, "orders", kept.parent), "not an empty folder"),
        ((data_dir, "orders", kept), "not an empty folder"),
        ((tmp_path / "mistyped", "orders", out), "Check --data-dir"),
        ((data_dir, "other", out), "Its tasks: colours, orders."),
        ((data_dir, "orders", out, "--checkpoint", first[:6]), "Its tasks: none."),
        ((data_dir, "orders", out, "--route", 2), "no --route 2"),
    ]:
        refused = export(*arguments)
        assert refused.exit_code == 2 and cause in refused.stderr
    experts = store.manifest(store.pointer().active).task("orders").routes[0].files[0]
    store.verified(experts).write_bytes(b"damaged")
    assert "damaged" in export(data_dir, "orders", out).stderr
    assert sorted(own.name for own in tmp_path.iterdir()) == ["data", "used"]
    assert kept.read_text() == "mine"


@torch.no_grad()
def test_every_picture_size_gives_transformers_own_features():
    """On a narrow tower with the real model's grid of patches."""
    config = hf.Idefics3Config(
        vision_config=VISION | dict(image_size=512, patch_size=16, initializer_range=0.2),
        text_config=TEXT | dict(vocab_size=8, num_attention_heads=2),
        scale_factor=4,
        pad_token_id=2,
    )
    torch.manual_seed(0)
    model = hf.Idefics3ForConditionalGeneration(config).eval()
    processor, photo = hf.AutoProcessor.from_pretrained(SMOLVLM), picture(1, (300, 200))
    sizes = SmolVlm(config, processor).picture_sizes
    assert list(sizes) == list(range(64, 513, 64))
    for size in sizes:
        family = SmolVlm(config, processor, size)
        pixels = torch.from_numpy(PixelMaker(family, None, 10**6)(photo))
        ours = family.picture_encoder(model)(pixels[None])[0]
        prepared = processor.image_processor(
            [Image.open(io.BytesIO(photo.data))],
            do_resize=False,
            do_image_splitting=False,
            max_image_size={"longest_edge": size},
            return_tensors="pt",
        )
        theirs = model.get_image_features(prepared.pixel_values).pooler_output[0]
        assert ours.shape == theirs.shape == (family.picture_tokens, TEXT["hidden_size"])
        assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max(), size
