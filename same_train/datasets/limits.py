"""How large a dataset may be. Every default is well above what real datasets need."""

from pydantic import BaseModel, ConfigDict, PositiveInt

DEFAULT_MAX_PIXELS = 120_000_000


class DatasetLimits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    unpacked_bytes: PositiveInt = 64 * 2**30
    entries: PositiveInt = 1_000_000
    rows: PositiveInt = 5_000_000
    row_characters: PositiveInt = 64 * 2**20
    json_nesting: PositiveInt = 64
    pictures_per_example: PositiveInt = 64
    picture_bytes: PositiveInt = 256 * 2**20
    pixels: PositiveInt = DEFAULT_MAX_PIXELS
