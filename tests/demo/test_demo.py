import json

import pytest
from PIL import Image

from vlsft.cli.main import main
from vlsft.demo import inbox_screens, label_screens
from vlsft.demo.folder import claim_folder

SMALL = ["--episodes", "8", "--held_out_episodes", "2", "--max_steps", "2"]


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def red_pixels(image):
    return sum(count for count, (r, g, b) in image.getcolors(image.width * image.height) if r > 230 and g < 70 > b)


def test_the_demo_trains_scores_and_names_its_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MIN_PIXELS", "200704")  # left over from a real run, and above the demo's limit
    assert main(["demo", "--output_dir", str(tmp_path), *SMALL]) == 0
    before, after = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("before", "after"))
    printed = capsys.readouterr().out
    assert (
        f"step accuracy: {before['step_accuracy']:.1%} before training, {after['step_accuracy']:.1%} after" in printed
    )
    assert printed.endswith(f"report: {tmp_path / 'after' / 'report.html'}\n")
    assert (tmp_path / "after" / "report.html").is_file()
    assert after["eval_loss"] < before["eval_loss"]


def test_a_folder_in_use_is_never_written_in(tmp_path, capsys, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["demo", "--output_dir", str(tmp_path)]) == 2
    assert main(["demo", "--output_dir", str(tmp_path / "notes.txt")]) == 2
    assert "not empty" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    monkeypatch.chdir(tmp_path)
    assert [claim_folder(None).name for _ in range(2)] == ["demo", "demo-2"]


def test_the_only_badge_is_in_the_target_and_a_swipe_has_none(tmp_path):
    inbox_screens.write_episodes(tmp_path / "a.jsonl", 12, seed=0)
    steps = [step for episode in rows(tmp_path / "a.jsonl") for step in episode["steps"]]
    assert {step["screen"] for step in steps} == {"home", "inbox", "no badge"}
    for step in steps:
        screen = Image.open(tmp_path / step["screenshot"])
        if step["action"] == "swipe":
            assert red_pixels(screen) == 0
        else:
            assert red_pixels(screen.crop(step["box"])) > 0.9 * red_pixels(screen) > 400


def test_the_blank_control_keeps_the_answers(tmp_path):
    for blank in (False, True):
        inbox_screens.write_episodes(tmp_path / str(blank) / "a.jsonl", 3, seed=0, blank=blank)
    assert rows(tmp_path / "True/a.jsonl") == rows(tmp_path / "False/a.jsonl")
    assert {len(Image.open(path).getcolors()) for path in (tmp_path / "True/a").iterdir()} == {1}


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    label_screens.main(["--output_dir", str(folder), "--screens", "20", "--held_out_screens", "5"])
    return folder


def test_labelled_screens_load_with_no_template_named(labelled, capsys):
    assert main(["data", "check", "--dataset", str(labelled / "train.jsonl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["actions"] == {"click": 120}


def test_held_out_labels_are_new_and_only_the_label_tells_buttons_apart(labelled):
    train, held_out = (rows(labelled / f"{name}.jsonl") for name in ("train", "held_out"))
    assert not {row["instruction"] for row in train} & {row["instruction"] for row in held_out}
    looks = {}
    for row in train:
        screen = Image.open(labelled / row["img_filename"])
        theme = screen.getpixel((0, 0))
        looks.setdefault((theme, screen.crop(row["bbox"]).tobytes()), set()).add(row["instruction"])
    assert all(len(instructions) == 1 for instructions in looks.values())
    assert len(looks) == len({(theme, *instructions) for (theme, _), instructions in looks.items()}) < len(train)
