"""Picture files: a quick check before training, and upright RGB pixels when their step comes."""

import errno
import io
import os
import struct
import warnings
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from vlsft.data.cache import digest
from vlsft.data.sample import Screenshot
from vlsft.errors import RunError
from vlsft.gui.geometry import Size

MAX_PICTURE_PIXELS = 80_000_000  # an 8K screen has 33 million
MAX_PICTURE_BYTES = 512 * 2**20
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")

_READ_WHOLE_BYTES = 256 * 2**10  # a larger PNG is judged by its two ends, which keeps the check quick
_END_BYTES = 4096
_END_MARKS = {"PNG": b"\0\0\0\0IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, struct.error)  # what Pillow's decoders raise
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Our own limit is lower, and comes with a message that names the row.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class BadPicture(Exception):
    """The cause, worded to follow the picture's name."""


class UnreadableImage(ValueError):
    """The fault may lie with the disk, and pass."""


def probe(path: str | os.PathLike[str], size_only: bool = False) -> Screenshot:
    """Check a picture file without keeping its pixels. Raises ValueError with the cause."""
    try:
        with open(path, "rb") as stream:
            return Screenshot(os.fspath(path), *inspect(stream, size_only))
    except OSError as error:
        raise UnreadableImage(f"image {path} cannot be read: {error.strerror}") from None
    except BadPicture as cause:
        raise ValueError(f"image {path} {cause}") from None


def inspect(stream: BinaryIO, size_only: bool = False) -> tuple[Size, str]:
    """The upright size and the fingerprint. With `size_only`, no more than the file's two ends is read."""
    length = stream.seek(0, os.SEEK_END)
    if length == 0:
        raise BadPicture("is empty")
    if length > MAX_PICTURE_BYTES:
        raise BadPicture(f"is over {MAX_PICTURE_BYTES >> 20} MiB, the limit for a picture")
    stream.seek(0)
    if small := length <= _READ_WHOLE_BYTES and not size_only:
        stream = io.BytesIO(stream.read())
    try:
        image = _open(stream)
        size = Size(*image.size[:: -1 if _orientation(image) > 4 else 1])
        ends = _ends(stream, length)
        if size_only:
            return size, digest(ends + b"%d" % length)
        closed = image.format in _END_MARKS and ends.endswith(_END_MARKS[image.format])
        if not closed and image.format != "WEBP":  # opening a WebP has compared its length with its header
            _open(stream).load()
        if small or not closed:
            _open(stream).verify()
    except _DAMAGE as error:
        if getattr(error, "errno", None) == errno.EIO:
            raise
        raise BadPicture(f"is truncated or damaged ({error})") from None
    stream.seek(0)
    # A PNG ends in a checksum of all its pixels, so its ends tell it from others. A JPEG's do not.
    return size, digest(ends + b"%d" % length if closed and image.format == "PNG" and not small else stream.read())


def _ends(stream: BinaryIO, length: int) -> bytes:
    stream.seek(0)
    head = stream.read(_END_BYTES)
    stream.seek(max(0, length - _END_BYTES))
    return head + stream.read()


def _open(stream: BinaryIO) -> Image.Image:
    limit = f"the limit of {MAX_PICTURE_PIXELS:,} pixels"
    try:
        image = Image.open(stream, formats=FORMATS)
    except Image.DecompressionBombError:
        raise BadPicture(f"is far over {limit}") from None
    except UnidentifiedImageError:
        stream.seek(0)
        if stream.read(23) == b"version https://git-lfs":
            raise BadPicture("is a Git LFS pointer: run `git lfs pull`") from None
        raise BadPicture(f"is truncated, or not a picture ({', '.join(FORMATS)})") from None
    if image.width * image.height > MAX_PICTURE_PIXELS:
        raise BadPicture(f"is {Size(*image.size)}, over {limit}")
    return image


def _orientation(image: Image.Image) -> int:
    """From the header alone, so that the check and the decoder agree. Pillow turns a TIFF itself."""
    if image.format == "TIFF" or not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return 1
    try:
        # The PNG class would decode the picture to look for a late EXIF chunk.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DAMAGE:
        return 1
    return int(orientation) if orientation in _TURNS else 1


def open_screenshot(screenshot: Screenshot) -> Image.Image:
    """Upright, RGB and cropped."""
    try:
        with open(screenshot.path, "rb") as stream:
            _open(stream).verify()  # Pillow's decoder skips a PNG's checksums, and may make pixels of damaged bytes
            image = _open(stream)
            turn = _TURNS.get(_orientation(image))
            image.load()
    except (*_DAMAGE, BadPicture) as error:
        raise RunError(f"The image {screenshot.path} vanished or is damaged: {error}") from None
    if turn is not None:
        image = image.transpose(turn)
    if screenshot.crop:
        image = image.crop(screenshot.crop)
    if image.size != screenshot.size:
        raise RunError(
            f"The image {screenshot.path} was {screenshot.size} when checked, and is now {Size(*image.size)}."
        )
    return _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
        image = image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")
        image.info.pop("transparency", None)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    rgb = image.convert("RGB")
    rgb.info = {}  # with its EXIF, the next library would turn it again
    return rgb
