import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from same_train.errors import InvalidPicture, TooLarge
from same_train.pictures import open_picture

RED, WHITE = (255, 0, 0), (255, 255, 255)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def noise(width=48, height=32):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
def test_listed_formats_are_read(format):
    image = open_picture(saved(Image.new("RGB", (9, 5), RED), format))
    assert (image.mode, image.size) == ("RGB", (9, 5))
    assert image.getpixel((4, 2)) == pytest.approx(RED, abs=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(noise(), format, exif=exif)
    image = open_picture(data)
    assert image.size == ((32, 48) if orientation > 4 else (48, 32))
    assert image.tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(data))).tobytes()
    assert ImageOps.exif_transpose(image).tobytes() == image.tobytes()


def test_damaged_exif_is_ignored():
    assert open_picture(saved(noise(), "PNG", exif=b"Exif\0\0nonsense")).size == (48, 32)


@pytest.mark.parametrize(
    ("mode", "colour", "format", "options", "shown"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", {}, WHITE),
        ("RGBA", (255, 0, 0, 128), "PNG", {}, (255, 127, 127)),
        ("LA", (0, 0), "PNG", {}, WHITE),
        ("RGB", RED, "PNG", {"transparency": RED}, WHITE),
        ("P", RED, "PNG", {}, RED),
        ("P", RED, "GIF", {"transparency": 0}, WHITE),
        ("1", 1, "PNG", {}, WHITE),
        ("I;16", 128 * 257, "PNG", {}, (128, 128, 128)),
        ("I;16", 1000, "PNG", {"transparency": 1000}, WHITE),
        ("I;16B", 64 * 257, "TIFF", {}, (64, 64, 64)),
        ("F", 0.2, "TIFF", {}, (51, 51, 51)),
        ("CMYK", (0, 255, 255, 0), "JPEG", {}, RED),
        ("CMYK", (0, 255, 255, 0), "JPEG", {"icc_profile": b"damaged"}, RED),
    ],
)
def test_every_mode_looks_as_in_a_viewer(mode, colour, format, options, shown):
    image = open_picture(saved(Image.new(mode, (8, 8), colour), format, **options))
    assert image.getpixel((3, 3)) == pytest.approx(shown, abs=1)


@pytest.mark.parametrize("size", [(50, 1), (50, 3), (3, 3), (1, 1)])
def test_thin_pictures_keep_their_pixels(size):
    image = open_picture(saved(noise(*size), "PNG"))
    assert (image.size, image.tobytes()) == (size, noise(*size).tobytes())


def test_a_40_megapixel_photo_decodes_at_a_reduced_scale():
    data = saved(Image.new("L", (8000, 5000), 90), "JPEG")
    assert open_picture(data, at_least=512).size == (1000, 625)
    assert open_picture(data, at_least=700).size == (2000, 1250)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
def test_truncated_pictures_are_refused(format):
    data = saved(noise(), format)
    with pytest.raises(InvalidPicture):
        open_picture(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("data", [b"", b"<html>", saved(noise(), "PPM"), saved(noise(), "EPS")])
def test_other_content_is_refused(data):
    with pytest.raises(InvalidPicture, match="not a JPEG"):
        open_picture(data)


def test_the_pixel_limit_is_checked_before_decoding():
    header = saved(noise(), "PNG")[:100]
    with pytest.raises(TooLarge, match="1,000 pixels"):
        open_picture(header, max_pixels=1000)
    gif = saved(noise(), "GIF")
    with pytest.raises(TooLarge):
        open_picture(gif[:6] + b"\xff" * 4 + gif[10:])
