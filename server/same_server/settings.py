"""Every option of `same serve`. Each is also a SAME_* variable."""

from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from same_train.datasets.limits import DatasetLimits
from same_train.models.options import ModelOptions

DEFAULT_DATA_DIR = Path("same-data")
_DATASETS = DatasetLimits()


class DatasetSettings(BaseSettings):
    """What `same learn` needs too, to pack a dataset."""

    model_config = SettingsConfigDict(env_prefix="SAME_", env_ignore_empty=True, frozen=True)

    max_pictures: PositiveInt = Field(64, description="In one request or example.")
    max_json_depth: PositiveInt = Field(64, description="Nesting, in a request or a dataset.")
    max_unpacked_bytes: PositiveInt = Field(
        _DATASETS.unpacked_bytes, description="Of a dataset, once unpacked."
    )
    max_entries: PositiveInt = Field(_DATASETS.entries, description="Files in a dataset.")
    max_rows: PositiveInt = Field(_DATASETS.rows, description="Rows in a dataset.")
    max_row_characters: PositiveInt = Field(
        _DATASETS.row_characters, description="In a row, or in a JSON object that holds all rows."
    )
    max_picture_bytes: PositiveInt = Field(
        _DATASETS.picture_bytes, description="Of a picture file in a dataset."
    )
    max_pixels: PositiveInt = Field(_DATASETS.pixels, description="In one picture.")

    @property
    def dataset_limits(self) -> DatasetLimits:
        return DatasetLimits(
            unpacked_bytes=self.max_unpacked_bytes,
            entries=self.max_entries,
            rows=self.max_rows,
            row_characters=self.max_row_characters,
            picture_bytes=self.max_picture_bytes,
            json_nesting=self.max_json_depth,
            pictures_per_example=self.max_pictures,
            pixels=self.max_pixels,
        )


class ModelSettings(BaseSettings, ModelOptions):
    model_config = DatasetSettings.model_config

    threads: PositiveInt | None = Field(None, description="CPU threads. Default: one a core.")


class TrainingSettings(DatasetSettings, ModelSettings):
    """What `same train` shares with the server."""

    model_config = DatasetSettings.model_config

    data_dir: Path = Field(DEFAULT_DATA_DIR, description="Where tasks, jobs and keys are kept.")
    keep_checkpoints: PositiveInt = Field(20, description="How many recent checkpoints to keep.")


class ClusterSettings(TrainingSettings):
    ray_address: str | None = Field(
        None, description="A Ray cluster to join, as HOST:PORT or auto. Default: start a local one."
    )

    @property
    def processes(self) -> int:
        """How many hold the model under Ray. With 0, Ray is not used."""
        return 1 if self.ray_address else 0


class TeamSettings(ClusterSettings):
    """Those of `same train`."""

    workers: PositiveInt | None = Field(
        None, description="Processes that share each batch, under Ray Train. Default: no Ray."
    )

    @property
    def processes(self) -> int:
        return self.workers or super().processes


class Settings(ClusterSettings):
    replicas: PositiveInt | None = Field(
        None, description="Engines, one a GPU, under Ray Serve. Default: one, with no Ray."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    admin_key: str | None = Field(
        None, repr=False, description="For tasks and checkpoints. Default: generated."
    )
    api_key: str | None = Field(
        None, repr=False, description="For chat. Default: none on loopback, otherwise generated."
    )

    max_running: PositiveInt | None = Field(
        None, description="Answers in one batch. Default: 32, or 128 on a large GPU."
    )
    max_waiting: PositiveInt = Field(512, description="Answers queued beyond those, before a 429.")
    step_tokens: PositiveInt | None = Field(
        None, description="Tokens in one step. Default: 256, or 2048 to 4096 on a GPU."
    )
    cache_tokens: PositiveInt | None = Field(
        None, description="Tokens in the KV cache. Default: by the memory that there is."
    )
    resident_routes: PositiveInt | None = Field(
        None, description="Tasks in the expert bank at once. Default: 16, or 4 to 8 on a GPU."
    )
    draft_tokens: NonNegativeInt | None = Field(
        None, description="Guessed in a step, from a task's past answers. Default: 11 on a CPU."
    )
    drain_seconds: PositiveInt = Field(30, description="Time for open requests after SIGTERM.")
    keep_failed_hours: PositiveFloat = Field(72, description="How long a job can be retried.")

    max_request_bytes: PositiveInt = Field(128 * 2**20, description="Of a chat request.")
    max_upload_bytes: PositiveInt = Field(32 * 2**30, description="Of a posted dataset.")
    max_schema_bytes: PositiveInt = Field(256 * 2**10, description="Of a JSON schema.")
    max_messages: PositiveInt = Field(10_000, description="In one request.")
    max_n: PositiveInt = Field(64, description="Answers to one request.")
    fetch_seconds: PositiveFloat = Field(20, description="To fetch a request's picture URLs.")
    fetch_private_hosts: str = Field(
        "", description="Comma-separated private hosts that picture URLs may name."
    )

    @property
    def processes(self) -> int:
        return self.replicas or super().processes
