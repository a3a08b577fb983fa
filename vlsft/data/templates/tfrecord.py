"""TFRecord files of tf.train.Example, plain or gzipped, without TensorFlow."""

import gzip
import io
import itertools
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from vlsft.data.sample import Origin, Problem
from vlsft.errors import UserError

MAX_RECORD_BYTES = 2**30
_HEADER = struct.Struct("<QI")  # the record's length, and the checksum of that length


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _checksum(header[:8]) == header[8:]


def _open(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as stream:
        plain = _is_header(stream.read(_HEADER.size))
    return path.open("rb") if plain else gzip.open(path)


def is_tfrecord(path: Path) -> bool:
    """By content, since shards are named like `android_control-00000-of-00020`."""
    try:
        with _open(path) as stream:
            return _is_header(stream.read(_HEADER.size))
    except (OSError, EOFError, zlib.error):
        return False


def read_tfrecord(path: Path) -> Iterator[tuple[Origin, dict[str, list[object]]] | Problem]:
    """Every feature is a list, and text is bytes."""
    from vlsft.data.templates.messages import example_features

    file, number = str(path), 1
    try:
        with _open(path) as stream:
            for number in itertools.count(1):
                if not (header := stream.read(_HEADER.size)):
                    return
                if not _is_header(header):
                    raise EOFError("a record's length is unreadable")
                if (length := _HEADER.unpack(header)[0]) > MAX_RECORD_BYTES:
                    raise UserError(f"{file}, record {number}: it is over {MAX_RECORD_BYTES >> 30} GiB, the limit.")
                content, checksum = stream.read(length), stream.read(4)
                if len(checksum) < 4:
                    raise EOFError("it ends inside a record")
                try:
                    if checksum != _checksum(content):
                        raise ValueError("it is damaged: its checksum is wrong")
                    yield Origin(file, number), example_features(content)
                except ValueError as error:
                    yield Problem(file, number, str(error))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Problem(file, number, f"the file is cut short or damaged here, and the rest is unread ({error})")
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror or error}") from None
