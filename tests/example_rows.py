"""The test rows of a task in LLaVA's format, as chat requests."""

import json
from dataclasses import dataclass
from pathlib import Path

from live import picture_part

EXAMPLES = Path(__file__).parent.parent / "examples"


@dataclass(frozen=True)
class Row:
    question: str
    picture: bytes | None
    answer: str

    @property
    def content(self) -> list[dict]:
        pictures = [picture_part(self.picture, "image/jpeg")] if self.picture else []
        return [*pictures, {"type": "text", "text": self.question}]


def read_rows(task: Path, split: str = "test") -> list[Row]:
    return [
        Row(
            row["conversations"][0]["value"].removeprefix("<image>\n"),
            (task / row["image"]).read_bytes() if "image" in row else None,
            row["conversations"][1]["value"],
        )
        for row in json.loads((task / f"{split}.json").read_text())
    ]
