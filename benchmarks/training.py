"""A whole job against transformers' Trainer with PEFT, on the same rows for the same steps."""

import argparse
import io
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, Trainer, TrainingArguments

from same_client import TaskConfig
from same_client.schemas import Progress
from same_train.chat import Conversation, pictures_in
from same_train.checkpoints.store import Store
from same_train.datasets.importing import import_dataset
from same_train.datasets.store import Dataset
from same_train.frozen import FrozenModel
from same_train.learning import Lesson, learn
from same_train.models.loading import load_model
from same_train.models.options import DEFAULT_MODELS, ModelOptions
from same_train.passes import Passes
from same_train.schedule import Schedule

EXAMPLES = Path(__file__).parent.parent / "examples"


def ours(rows: list[Conversation], config: TaskConfig, folder: Path) -> tuple[float, float]:
    """The seconds of the whole job, and of reading its pictures and training."""
    passes = Passes(FrozenModel(*load_model(ModelOptions())), config.batch_size)
    seconds, last = dict[str, float](), time.perf_counter()

    def notify(progress: Progress) -> None:
        nonlocal last, stage
        # A counted stage reports after its work, and any other before it.
        own, now = progress.stage if progress.done > 1 else stage, time.perf_counter()
        seconds[own], stage, last = seconds.get(own, 0) + now - last, progress.stage, now

    stage, start = "starting", last
    learn(passes, Store(folder / "data"), Lesson("task", "job", rows, config), notify)
    print("  " + ", ".join(f"{name} {spent:.1f} s" for name, spent in seconds.items()))
    return time.perf_counter() - start, seconds["training"] + seconds.get("reading pictures", 0)


def theirs(rows: list[Conversation], schedule: Schedule, folder: Path) -> float:
    """Rank 16 on the same projections, with one tile a picture and batches grouped by length."""
    processor = AutoProcessor.from_pretrained(DEFAULT_MODELS["cpu"], do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(DEFAULT_MODELS["cpu"], dtype=torch.float32)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*\.mlp\.\w+_proj")

    def prepared(row: Conversation) -> dict:
        images = [Image.open(io.BytesIO(picture.data)) for picture in pictures_in(row)]
        content = [*({"type": "image"} for _ in images), {"type": "text", "text": row[0].text}]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=prompt, images=images or None)
        answer = processor.tokenizer.encode(f" {row[1].text}<end_of_utterance>")
        tokens = list(inputs["input_ids"][0])
        pixels = {"pixel_values": torch.as_tensor(inputs["pixel_values"][0])} if images else {}
        return {"input_ids": tokens + answer, "labels": [-100] * len(tokens) + answer} | pixels

    def collate(batch: list[dict]) -> dict:
        def padded(name: str, value: int) -> torch.Tensor:
            own = [torch.tensor(row[name]) for row in batch]
            return torch.nn.utils.rnn.pad_sequence(own, True, value)

        inputs = {"input_ids": padded("input_ids", 0), "labels": padded("labels", -100)}
        if "pixel_values" in batch[0]:
            inputs["pixel_values"] = torch.stack([row["pixel_values"] for row in batch])
        return inputs

    arguments = TrainingArguments(
        str(folder),
        max_steps=schedule.steps,
        per_device_train_batch_size=schedule.config.batch_size,
        learning_rate=schedule.peak_rate,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    examples = [prepared(rows[index]) for index in schedule.training]
    trainer = Trainer(get_peft_model(model, lora), arguments, collate, examples)
    start = time.perf_counter()
    trainer.train()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["banking", "grocery"])
    parser.add_argument("--rows", type=int, help="default: all")
    parser.add_argument("--epochs", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        import_dataset(EXAMPLES / options.example, (folder := Path(name)) / "rows")
        with Dataset(folder / "rows") as dataset:
            rows = list(islice(dataset, options.rows))
        schedule = Schedule.of(config := TaskConfig(epochs=options.epochs), len(rows), 576)
        (job, training), peer = ours(rows, config, folder), theirs(rows, schedule, folder)
    print(
        f"{options.example}, {schedule.steps} steps: Trainer {peer:.0f} s; our training "
        f"{training:.0f} s, {peer / training:.2f}x; our whole job {job:.0f} s, {peer / job:.2f}x"
    )


if __name__ == "__main__":
    main()
