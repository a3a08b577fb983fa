import base64
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.rows import chat, load, picture, transcript, write_rows
from vlsft.data import cache, dataset, dataset_cache, image_store
from vlsft.data.cache import SETTLE_S
from vlsft.gui.resize import AreaLimits


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("VLSFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(dataset_cache, "MIN_CACHED_SAMPLES", 0)
    for name in ("0.png", "1.bmp"):
        picture(tmp_path / name)
    embedded = base64.b64encode(picture(tmp_path / "embedded.png").read_bytes()).decode()
    images = ["0.png", "1.bmp", "late.png", embedded]
    rows = [chat(answer="click(20, 30)", images=[image], bbox_norm=[10, 10, 40, 40]) for image in images]
    return write_rows(tmp_path / "set/rows.jsonl", rows)


def start(file, **flags):
    time.sleep(SETTLE_S)
    return load(file, **{"coordinates": "pixels"} | flags)


def afresh(file):
    """The same start with an empty cache, at the same place since embedded pictures lie there."""
    shutil.rmtree(os.environ["VLSFT_CACHE"])
    return start(file)


def test_a_second_start_reads_no_record_and_gives_the_same(file, monkeypatch):
    first = start(file)
    monkeypatch.delattr(dataset, "read_records")
    assert start(file, data_seed=1) == first
    assert len(first.samples) == 3 and len(first.problems) == 1 and first.samples[0].target.boxes


def test_cached_episodes_are_the_same_too(file, shared, monkeypatch):
    first = start(shared / "data/agentnetbench")
    monkeypatch.delattr(dataset, "read_records")
    assert start(shared / "data/agentnetbench") == first


@pytest.mark.parametrize(
    "flags",
    [
        {"system": "Hi"},
        {"frame": "norm1"},
        {"coordinates": "norm1000"},
        {"loss_scale": "all"},
        {"resize": AreaLimits(28, 50_000, 90_000)},
    ],
)
def test_other_options_read_the_rows_again_but_no_picture(file, monkeypatch, flags):
    first = start(file)
    monkeypatch.delattr(image_store, "probe")
    assert transcript(start(file, **flags).samples[0]) != transcript(first.samples[0])


def keeping_times(path, change):
    before = path.stat()
    change()
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "row edited": lambda root, file: keeping_times(
        file, lambda: file.write_text(file.read_text().replace("20,", "21,"))
    ),
    "picture redrawn": lambda root, file: keeping_times(root / "1.bmp", lambda: picture(root / "1.bmp", colour="red")),
    "picture removed": lambda root, file: (root / "0.png").unlink(),
    "picture arrived": lambda root, file: picture(root / "late.png"),
    "nearer pictures": lambda root, file: [picture(root / "set" / name) for name in ("0.png", "1.bmp")],
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_on_disk_is_noticed(file, tmp_path, change):
    before = start(file)
    CHANGES[change](tmp_path, file)
    after = start(file)
    assert before != after == afresh(file)


def test_an_edited_template_is_noticed(file, tmp_path):
    write_rows(file, [chat(answer="click(20, 30)", images=["0.png"])])
    answers = []
    for frame in ("pixels", "norm1000"):
        (tmp_path / "my.yaml").write_text(f"kind: chat\nkeys: [messages]\nframe: {frame}\n")
        answers.append(transcript(start(f"{tmp_path}/my.yaml::{file}", coordinates=None).samples[0])[1][1])
    assert answers == ["click(20, 30)", "click(1, 3)"]


def test_a_damaged_cache_is_made_again(file, tmp_path):
    first = start(file)
    entries = {path: path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    assert {path.relative_to(tmp_path / "cache").parts[0] for path in entries} == {"datasets", "images", "pictures"}
    for damage in (lambda content: content[:-9], lambda content: content.replace(b"click", b"clock") + b"!"):
        for path, content in entries.items():
            path.write_bytes(damage(content))
        assert start(file) == first
        with open(first.samples[-1].screenshots[0].path, "rb") as stream:
            assert stream.read() == (tmp_path / "embedded.png").read_bytes()


def test_a_cache_that_cannot_be_written_only_costs_time(file, tmp_path):
    write_rows(file, [chat(images=["0.png"])])
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert len(start(file).samples) == 1


def test_loaders_that_race_for_the_cache_agree(file):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(start, [file] * 8))
    assert all(result == results[0] for result in results) and len(results[0].samples) == 3


def test_the_entries_used_longest_ago_make_room(file, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES_OF_A_KIND", 2500)
    for key in "abc":
        cache.remember("datasets", key, key * 1000)
        time.sleep(SETTLE_S)
        cache.recall("datasets", "a", str)
        time.sleep(SETTLE_S)
    assert [key for key in "abc" if cache.recall("datasets", key, str)] == ["a", "c"]
