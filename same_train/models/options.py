"""Which base model to load, and how. Importing this needs no torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from same_train.datasets.limits import DEFAULT_MAX_PIXELS

Fit = Literal["stretch", "crop", "pad"]
DEFAULT_MODELS = {"cuda": "llava-hf/llava-1.5-7b-hf", "cpu": "HuggingFaceTB/SmolVLM-256M-Instruct"}


class ModelOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str | None = Field(
        None,
        description="Hub name or folder. Default: LLaVA-1.5-7B on a GPU, SmolVLM-256M on a CPU.",
    )
    revision: str | None = Field(None, description="The model's branch, tag or commit on the hub.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where the model runs.")
    dtype: Literal["auto", "int16", "bfloat16", "float16", "float32"] = Field(
        "auto", description="The default is bfloat16 on a GPU and int16 fixed point on a CPU."
    )
    random_weights: bool = Field(False, description="Load no weights. For benchmarks.")
    rank: int = Field(8, ge=4, le=64, description="Each expert's rank, fixed for a data directory.")
    picture_fit: Fit | None = Field(
        None, description="How pictures are made square. Default: as the model's processor does."
    )
    picture_size: int | None = Field(
        None, gt=0, description="The side that pictures are scaled to. Default: the model's own."
    )
    max_pixels: int = Field(DEFAULT_MAX_PIXELS, gt=0, description="The largest picture accepted.")
