"""Turns the bytes of a picture file into the RGB pixels that a viewer would show."""

import base64
import io
import warnings
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from same_train.datasets.limits import DEFAULT_MAX_PIXELS
from same_train.errors import InvalidPicture, TooLarge

# Pillow's other decoders see little scrutiny, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")

_TURNS_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# `max_pixels` decides what is too large. Pillow's hard limit stays on, behind it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def bytes_from_base64(text: str) -> bytes:
    """In either alphabet, with or without padding and line breaks."""
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raise InvalidPicture("the picture is not valid base64") from None


def open_picture(
    data: bytes, max_pixels: int = DEFAULT_MAX_PIXELS, at_least: int | None = None
) -> Image.Image:
    """Decodes the first frame, upright and on white.

    With `at_least`, a JPEG may be decoded at a reduced scale that keeps both sides that long.
    """
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        turn = _turn_upright(image)
        image = _to_rgb(image)
    except Image.DecompressionBombError:
        raise TooLarge(f"the picture has more than the limit of {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        raise InvalidPicture("not a JPEG, PNG, WebP, GIF, BMP or TIFF picture") from None
    except Exception as error:  # Decoders report damage with a dozen unrelated types.
        raise InvalidPicture("the picture is truncated or damaged") from error
    if turn is not None:
        image = image.transpose(turn)
    # Otherwise a later reader of the metadata would turn the picture a second time.
    image.info.clear()
    return image


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # Viewers show a picture whose metadata is damaged.
        return _TURNS_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        # Inks differ so much that the plain formula is only for files with no usable profile.
        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
            image = shown or image
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
        return image
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys at 255, which leaves most pictures white."""
    samples = np.asarray(image)
    levels = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        black, white = 0.0, 65535.0
    else:  # 32-bit samples have no agreed white.
        black, white = min(float(levels.min()), 0.0), max(float(levels.max()), 1.0)
    grey = np.rint((levels - black) * (255 / (white - black))).astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        grey[samples == clear] = 255
    return Image.fromarray(grey)
