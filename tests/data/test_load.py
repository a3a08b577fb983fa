import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.support.rows import chat, load, picture, transcript, write_rows
from vlsft.data.convention import Convention
from vlsft.data.prompt import load_prompt
from vlsft.errors import UserError


def numbered(count, **columns):
    return [chat("Go", f"answer {index}", images=[], **columns) for index in range(count)]


def answers(loaded):
    return [transcript(sample)[-1][1] for sample in loaded.samples]


def paths(loaded):
    return [Path(sample.screenshots[0].path) for sample in loaded.samples]


def test_every_problem_is_listed_in_one_pass(tmp_path):
    picture(tmp_path / "a.png")
    for name in ("cut.png", "cut.jpg"):
        content = picture(tmp_path / name, (300, 300)).read_bytes()
        (tmp_path / name).write_bytes(content[: len(content) // 2])
    (tmp_path / "empty.png").touch()
    (tmp_path / "pointer.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    picture(tmp_path / "thin.png", (2048, 9))
    picture(tmp_path / "tiny.png", (10, 10))
    bad = [
        ('{"messages": [', "broken JSON"),
        (chat(images=["gone.png"]), "gone.png is missing"),
        (chat(images=["empty.png"]), "empty.png is empty"),
        (chat(images=["cut.png"]), "cut.png is truncated"),
        (chat(images=["cut.jpg"]), "cut.jpg is truncated"),
        (chat(images=["pointer.png"]), "git lfs pull"),
        (chat(images=["thin.png"]), "thin.png cannot be used: it is 2048x9"),
        (chat("<image><image>"), "placeholder"),
        (chat(answer=""), "no answer"),
        (chat(answer="click(60, 5)"), "off the screen"),
        ({"unrelated": 1}, "no `messages`"),
    ]
    file = write_rows(tmp_path / "rows.jsonl", [chat(), *(row for row, _ in bad), chat(images=["tiny.png"])])
    loaded = load(file, coordinates="pixels")
    assert [sample.id for sample in loaded.samples] == ["1", "13"]
    for number, (problem, (_, cause)) in enumerate(zip(loaded.problems, bad, strict=True), start=2):
        assert (problem.file, problem.record) == (str(file), number)
        assert cause in problem.cause


@pytest.mark.parametrize("base", ["set/rows", "set", "work"])
def test_relative_paths_are_tried_beside_the_file_above_it_and_in_the_working_folder(tmp_path, monkeypatch, base):
    expected = picture(tmp_path / base / "shots/a.png")
    (tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "work")
    loaded = load(write_rows(tmp_path / "set/rows/x.jsonl", [chat(images=["shots\\a.png"])]))
    assert paths(loaded) == [expected]
    assert f"x: image paths are relative to {tmp_path / base}" in loaded.notes


def test_a_missing_picture_is_not_replaced_by_a_namesake_further_up(tmp_path):
    for name in ("set/0.png", "set/1.png", "0.png", "1.png", "2.png"):
        picture(tmp_path / name)
    loaded = load(write_rows(tmp_path / "set/x.jsonl", [chat(images=[f"{index}.png"]) for index in range(3)]))
    assert paths(loaded) == [tmp_path / "set/0.png", tmp_path / "set/1.png"]
    assert [problem.record for problem in loaded.problems] == [3]


@pytest.mark.parametrize("theirs", ["/mnt/their/shots/", "D:\\data\\shots\\", "old/shots/", ""])
def test_image_root_replaces_the_leading_folders_of_another_machine(tmp_path, theirs):
    expected = [picture(tmp_path / f"root/{episode}/0.png") for episode in ("one", "two")]
    picture(tmp_path / "root/0.png")
    rows = [chat(images=[f"{theirs}{episode}/0.png"]) for episode in ("one", "two", "three")]
    loaded = load(write_rows(tmp_path / "x.jsonl", rows), image_root=str(tmp_path / "root"))
    assert paths(loaded) == expected
    assert [problem.record for problem in loaded.problems] == [3]


def test_ids_are_the_rows_own_else_episode_and_step_else_the_record(tmp_path):
    columns = [{"id": 7.0}, {"episode_id": "e", "step_id": 0}, {}, {"id": 7}, {"id": "7~2"}]
    one = write_rows(tmp_path / "a/train.jsonl", [chat("Go", images=[], **more) for more in columns])
    assert [sample.id for sample in load(one).samples] == ["7", "e/0", "3", "7~3", "7~2"]
    other, third = (write_rows(tmp_path / name, numbered(1)) for name in ("b/train.jsonl", "more.jsonl"))
    assert [(sample.id, sample.dataset) for sample in load(one, other, third).samples[-3:]] == [
        ("a/train/7~2", "a/train"),
        ("b/train/1", "b/train"),
        ("more/1", "more"),
    ]


def test_a_count_takes_a_seeded_sample_or_whole_copies_and_a_sample(tmp_path):
    file = write_rows(tmp_path / "x.jsonl", numbered(20))
    few = answers(load(f"{file}#5"))
    assert len(set(few)) == 5 and few == answers(load(f"ms_swift::{file}#5")) != answers(load(f"{file}#5", data_seed=1))
    many = load(f"{file}#45")
    assert answers(many) == answers(load(file)) * 2 + few
    assert len({sample.id for sample in many.samples}) == 45
    assert len({sample.group for sample in many.samples}) == 20
    assert len(load(write_rows(tmp_path / "x.jsonl#2", numbered(3))).samples) == 3


def test_a_folder_gives_one_split_and_says_what_it_left_out(tmp_path):
    for name in ("train-0", "more/train-1", "test-0", ".hidden/train"):
        write_rows(tmp_path / f"set/{name}.jsonl", [chat("Go", name, images=[])])
    (tmp_path / "set/config.json").write_text('{"version": 2}')
    loaded = load(tmp_path / "set")
    assert answers(loaded) == ["more/train-1", "train-0"]
    assert all(any(name in note for note in loaded.notes) for name in ("test-0.jsonl", "config.json"))
    assert answers(load(tmp_path / "set", needs={"held_out": True})) == ["test-0"]
    assert answers(load(tmp_path / "set/t*.jsonl")) == ["test-0", "train-0"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gone.jsonl", "gone.jsonl does not exist"),
        ("data/gone.jsonl", "does not exist"),
        ("empty/mistyped", "does not exist"),
        ("empty", "holds no JSON"),
        ("*.parquet", "matches no data file"),
        ("blank.jsonl", "holds no records"),
        ("blank.jsonl#0", "whole number above 0"),
        ("blank.jsonl#0.5", "whole number above 0"),
        ("blank.jsonl#99999999999", "at most"),
        ("ms::owner/name", "ModelScope"),
    ],
)
def test_a_bad_spec_is_one_message(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "blank.jsonl").write_text("\n")
    with pytest.raises(UserError, match=message):
        load(spec)


@pytest.fixture
def server():
    """Serves `server.pages` on loopback, with the headers that the hub's client reads."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = served.pages.get(self.path.partition("?")[0])
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("X-Repo-Commit", "c" * 40)
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.pages, served.url = {}, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_image_urls_are_downloaded(tmp_path, server):
    server.pages["/a.png"] = picture(tmp_path / "elsewhere/a.png").read_bytes()
    loaded = load(write_rows(tmp_path / "x.jsonl", [chat(images=[f"{server.url}/{name}.png"]) for name in "ab"]))
    assert paths(loaded)[0].read_bytes() == server.pages["/a.png"]
    assert "b.png cannot be downloaded: 404" in loaded.problems[0].cause


def test_a_hub_name_is_downloaded_with_its_images(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    # The client makes both of these from HF_ENDPOINT when it is imported.
    file_url = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    assert file_url.startswith(server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_url)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for switch, value in (("HF_HUB_OFFLINE", False), ("HF_HUB_DISABLE_TELEMETRY", True)):
        monkeypatch.setattr(constants, switch, value)
    files = {f"{name}.jsonl": json.dumps(chat(answer=name)).encode() for name in ("web/train", "web/test", "app/train")}
    files["a.png"] = picture(tmp_path / "elsewhere/a.png").read_bytes()
    about = {"id": "owner/taps", "sha": "c" * 40, "siblings": [{"rfilename": name} for name in files]}
    tree = [
        {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
        for name, body in files.items()
    ]
    server.pages = {f"/datasets/owner/taps/resolve/{'c' * 40}/{name}": body for name, body in files.items()} | {
        "/api/datasets/owner/taps/revision/main": json.dumps(about).encode(),
        f"/api/datasets/owner/taps/tree/{'c' * 40}": json.dumps(tree).encode(),
    }
    loaded = load("owner/taps")
    assert answers(loaded) == ["app/train", "web/train"] and loaded.samples[0].dataset == "taps"
    assert paths(loaded)[0].read_bytes() == files["a.png"]
    assert answers(load("hf::owner/taps:web", needs={"held_out": True})) == ["web/test"]
    with pytest.raises(UserError, match="has no subset 'tv'"):
        load("owner/taps:tv")
    with pytest.raises(UserError, match="owner/other is not a local path, and the hub did not give it"):
        load("owner/other")


def test_a_convention_is_saved_whole_and_damage_is_named(tmp_path):
    assert Convention.load(tmp_path) is None
    convention = Convention("norm1", "json", load_prompt("history"), "Sé <image>", 3136, 200704)
    convention.save(tmp_path)
    assert Convention.load(tmp_path) == convention != Convention()
    (tmp_path / "vlsft.json").write_text('{"frame": "inches"}')
    with pytest.raises(UserError, match=r"vlsft\.json is damaged: frame"):
        Convention.load(tmp_path)
