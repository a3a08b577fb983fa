import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from vlsft.data.images import open_screenshot, probe
from vlsft.errors import RunError


def noise(size, seed=0):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def pixels(path):
    return np.asarray(open_screenshot(probe(path)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_applies_to_the_size_and_the_pixels_alike(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise((112, 56)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert probe(path).size == ((56, 112) if orientation > 4 else (112, 56))
    with path.open("rb") as stream:
        assert np.array_equal(pixels(path), ImageOps.exif_transpose(Image.open(stream)))
    assert not open_screenshot(probe(path)).getexif()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L"])
def test_a_transparent_black_pixel_becomes_white(tmp_path, mode):
    keyed = {"P": {"transparency": 0}, "L": {"transparency": 0}, "RGB": {"transparency": (0, 0, 0)}}
    Image.new(mode, (4, 4)).save(tmp_path / "clear.png", **keyed.get(mode, {}))
    assert (pixels(tmp_path / "clear.png") == 255).all()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_a_sixteen_bit_ramp_keeps_256_levels(tmp_path, suffix):
    Image.fromarray((np.arange(256, dtype=np.uint16) * 257)[None].repeat(4, 0)).save(tmp_path / f"ramp.{suffix}")
    assert pixels(tmp_path / f"ramp.{suffix}")[0].tolist() == [[level] * 3 for level in range(256)]


@pytest.mark.parametrize(
    ("mode", "name"),
    [("CMYK", "a.jpg"), ("P", "a.png"), ("L", "a.jpg"), ("RGB", "a.webp"), ("RGB", "a.bmp"), ("P", "a.gif")],
)
def test_ordinary_modes_and_formats_give_their_colour(tmp_path, mode, name):
    colour = (102, 102, 102) if mode == "L" else (204, 51, 0)
    Image.new("RGB", (16, 16), colour).convert(mode).save(tmp_path / name)
    assert np.abs(pixels(tmp_path / name).astype(int) - colour).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "gif"])
@pytest.mark.parametrize("side", [64, 720])
def test_a_cut_file_is_refused_and_bytes_after_the_end_are_not(tmp_path, suffix, side):
    noise((side, side)).save(path := tmp_path / f"a.{suffix}")
    content = path.read_bytes()
    path.write_bytes(content + b"trailer")
    assert probe(path).size == (side, side)
    for share in (0.001, 0.5, 0.95):
        path.write_bytes(content[: max(9, int(len(content) * share))])
        with pytest.raises(ValueError, match="truncated"):
            probe(path)


def test_a_png_that_lacks_only_its_end_is_refused_before_its_step(tmp_path):
    noise((400, 400)).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match="truncated"):
        probe(path)


def test_damage_inside_a_png_is_found_by_its_checksums(tmp_path):
    noise((64, 64)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        probe(path)


@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_large_png_that_is_damaged_inside_gives_no_pixels(tmp_path, share):
    noise((400, 400)).save(path := tmp_path / "a.png")
    screenshot, content = probe(path), bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 1
    path.write_bytes(content)
    with pytest.raises(RunError, match="checksum"):
        open_screenshot(screenshot)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    noise((8, 8)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(ValueError, match="limit of 80,000,000 pixels"):
        probe(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp"])
def test_the_fingerprint_follows_one_changed_spot_and_not_the_path(tmp_path, name):
    image = noise((720, 720))
    image.save(tmp_path / name)
    image.save(tmp_path / f"copy-{name}")
    image.paste("red", (350, 350, 360, 360))
    image.save(tmp_path / f"other-{name}")
    same, copy, other = (probe(tmp_path / f"{prefix}{name}").fingerprint for prefix in ("", "copy-", "other-"))
    assert same == copy != other


def test_a_picture_that_changes_or_vanishes_after_the_check_ends_the_run(tmp_path):
    noise((8, 8)).save(path := tmp_path / "a.png")
    screenshot = probe(path)
    noise((9, 8)).save(path)
    with pytest.raises(RunError, match="was 8x8 when checked, and is now 9x8"):
        open_screenshot(screenshot)
    path.unlink()
    with pytest.raises(RunError, match=r"a\.png vanished"):
        open_screenshot(screenshot)


def test_the_public_screens_match_pillow(shared):
    for name in ("seeclick_test_img.png", "osatlas_action_example_1.jpg"):
        path = shared / "data/screens" / name
        assert np.array_equal(pixels(path), Image.open(path).convert("RGB"))
