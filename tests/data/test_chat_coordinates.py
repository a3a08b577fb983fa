import random

import pytest

from tests.support.rows import PHONE, RESIZE, chat, load, picture, transcript, write_rows
from vlsft.errors import UserError
from vlsft.gui.actions import Action, Kind, Reply
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size


def tap(x, y):
    return f"Action: click(start_box='({x},{y})')"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screens")
    picture(folder / "a.png", PHONE)
    picture(folder / "wide.png", (560, 280))
    return folder


@pytest.fixture
def read(folder):
    return lambda *rows, **flags: load(write_rows(folder / "rows.jsonl", rows), **flags)


def texts(loaded):
    return [text for _, text, _ in transcript(loaded.samples[0])]


@pytest.mark.parametrize(
    ("coordinates", "point"),
    [("pixels", (540, 1200)), ("norm1000", (500, 500)), ("norm1", (0.5, 0.5)), ("model", (336, 742))],
)
def test_a_tap_follows_the_resized_screenshot(read, coordinates, point):
    loaded = read(chat(answer=tap(*point)), coordinates=coordinates)
    assert texts(loaded)[1] == tap(336, 742)
    assert loaded.samples[0].target.actions == (Action(Kind.CLICK, Point(540, 1200)),)
    assert loaded.convention.dialect == "ui_tars"


def test_the_models_own_frame_depends_on_the_model(read):
    row = chat(answer=tap(500, 500))
    assert texts(read(row, coordinates="model", frame="pixels", needs={"model_frame": "norm1000"}))[1] == tap(540, 1200)
    with pytest.raises(UserError, match="pass --model"):
        read(row, coordinates="model", frame="pixels", resize=None)


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize("source", ["pixels", "norm1000", "norm1"])
def test_rewritten_answers_parse_back_to_the_tap_in_every_dialect(read, name, source):
    rng, dialect, screen = random.Random(0), DIALECTS[name], Size(*PHONE)
    points = [Point(rng.uniform(0, 1080), rng.uniform(0, 2400)) for _ in range(10)]
    answers = [
        dialect.write(Reply((Action(Kind.CLICK, point),), "Tap it"), scale_of(source, screen)) for point in points
    ]
    samples = read(*(chat(answer=answer) for answer in answers), coordinates=source).samples
    for point, sample in zip(points, samples, strict=True):
        [action] = dialect.parse(transcript(sample)[1][1], scale_of("resized", screen, RESIZE)).actions
        assert action.point == pytest.approx(point, abs=2.1)
        assert sample.target.actions[0].point == pytest.approx(point, abs=1.21)


def test_history_moves_with_its_own_screenshot_and_prose_does_not(read):
    question = f"call (555, 0199)<image>{tap(500, 500)}<image>"
    row = chat(question, "Action: type(content='click(500,500)')", ["wide.png", "a.png"])
    row["messages"] += chat("Next", tap(500, 500))["messages"]
    assert texts(read(row, coordinates="norm1000")) == [
        f"call (555, 0199)[wide.png]{tap(280, 140)}[a.png]",
        "Action: type(content='click(500,500)')",
        "Next",
        tap(336, 742),
    ]


@pytest.mark.parametrize(
    ("image", "point", "likely"),
    [
        ("a.png", (900, 2100), "pixels, since"),
        ("wide.png", (850, 69), "norm1000, since"),
        ("a.png", (0.25, 0.5), "norm1, since"),
        ("a.png", (300, 400), "pixels or norm1000"),
    ],
)
def test_undeclared_points_stop_with_the_evidence(read, image, point, likely):
    with pytest.raises(UserError) as stop:
        read(chat(answer=tap(*point), images=[image]))
    size = "1080x2400" if image == "a.png" else "560x280"
    for fact in ("--coordinates", "x {}, y {}".format(*point), size, f"likely frame: {likely}"):
        assert fact in str(stop.value)


def test_a_declared_frame_that_the_numbers_belie(read):
    with pytest.raises(UserError, match="do not fit --coordinates pixels"):
        read(chat(answer=tap(0.25, 0.5)), coordinates="pixels")
    loaded = read(*(chat(answer=tap(40 * index, 999)) for index in range(25)), coordinates="pixels")
    assert any("are these points really --coordinates pixels?" in note for note in loaded.notes)


def test_as_written_changes_and_checks_nothing(read):
    loaded = read(chat("<image>Coordinates are 0-1000.", tap(5000, 7)), coordinates="as_written", frame=None)
    assert texts(loaded)[1] == tap(5000, 7)
    assert loaded.samples[0].target is None and loaded.convention.frame is None


@pytest.mark.parametrize("place", ["flag", "column", "question"])
def test_a_prompt_that_announces_another_frame_stops_the_run(read, place):
    announcement = "Coordinates are in the range 0-1000."
    row = chat(
        "<image>" + announcement * (place == "question"),
        tap(500, 500),
        system=announcement if place == "column" else None,
    )
    flags = {"coordinates": "norm1000", "system": announcement if place == "flag" else None}
    with pytest.raises(UserError, match="--reply_coordinates norm1000"):
        read(row, **flags)
    assert texts(read(row, frame="norm1000", **flags))[-1] == tap(500, 500)


def test_a_stated_resolution_follows_the_points(read):
    loaded = read(chat(answer=tap(540, 1200), system="The screen's resolution is 1080x2400."), coordinates="pixels")
    assert texts(loaded)[0] == "The screen's resolution is 672x1484."


def test_points_off_the_screen_are_bad_rows_and_an_overhanging_box_is_clamped(read):
    swipe = "Action: drag(start_box='(10,10)', end_box='(1081,50)')"
    box = "<|box_start|>(900,2300),(1100,2410)<|box_end|>"
    answers = [tap(1081, 5), tap(5, -1), swipe, box, tap(1080, 2400)]
    loaded = read(*(chat(answer=answer) for answer in answers), coordinates="pixels")
    assert [problem.record for problem in loaded.problems] == [1, 2, 3]
    assert "(1081, 5) is off the screen, which is 1080x2400" in loaded.problems[0].cause
    assert texts(loaded)[1] == "<|box_start|>(560,1422),(672,1484)<|box_end|>"
    assert loaded.samples[0].target.boxes == ((900, 2300, 1080, 2400),)


def test_a_point_without_a_screenshot_is_never_left_in_the_wrong_frame(read):
    row = chat("Go", tap(500, 250), images=[])
    assert "cannot be rescaled" in read(row, coordinates="norm1000").problems[0].cause
    assert texts(read(row, coordinates="norm1000", frame="norm1"))[1] == tap(0.5, 0.25)


@pytest.mark.parametrize(
    ("objects", "flags", "written"),
    [
        ({"bbox": [["1100", 2400, 540, 1200]]}, {}, "<|box_start|>(336,742),(672,1484)<|box_end|>"),
        ({"bbox": [[540, 1200]]}, {"coordinates": "norm1000"}, "<|box_start|>(336,742)<|box_end|>"),
        ({"bbox": [[540, 1200]]}, {"coordinates": "as_written", "frame": None}, "<|box_start|>(336,742)<|box_end|>"),
        ({"bbox": [[0.5, 0.25]], "bbox_type": "norm1"}, {"frame": "norm1000"}, "<|box_start|>(500,250)<|box_end|>"),
        ({"bbox": [[100, 50]], "image_id": [1]}, {"bbox_format": "new"}, "[100, 50]"),
    ],
)
def test_objects_follow_their_picture_and_need_no_flag(read, objects, flags, written):
    row = chat("<image><image><ref-object>", "<bbox>", ["a.png", "wide.png"], objects={"ref": ["OK"], **objects})
    ref = "OK" if "bbox_format" in flags else "<|object_ref_start|>OK<|object_ref_end|>"
    assert texts(read(row, **flags)) == [f"[a.png][wide.png]{ref}", written]


@pytest.mark.parametrize(
    ("answer", "objects", "cause"),
    [
        ("<bbox><bbox>", {"bbox": [[1, 2]]}, "2 <bbox> placeholder(s) but 1"),
        ("<ref-object>", {"ref": []}, "1 <ref-object> placeholder(s) but 0"),
        ("<bbox>", {"bbox": [[2000, 2]]}, "off the 1080x2400 screen"),
        ("<bbox>", {"bbox": [[1, 2, 3]]}, "must have 2 or 4"),
        ("<bbox>", {"bbox": [[1, 2]], "image_id": [3]}, "on image 3"),
    ],
)
def test_bad_objects(read, answer, objects, cause):
    assert cause in read(chat(answer=answer, objects=objects)).problems[0].cause


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ([500, 1100, 600, 1300], (500, 1100, 600, 1300)),
        (["400", 400, 600, 600], (432, 960, 648, 1440)),
        ([0] * 4, None),
    ],
)
def test_bbox_norm_is_the_target_in_whichever_frame_holds_the_tap(read, box, expected):
    [sample] = read(chat(answer=tap(540, 1200), bbox_norm=box), coordinates="pixels").samples
    assert sample.target.boxes == ((expected,) if expected else ())


def test_scoring_without_pictures_needs_a_size_only_for_pixels(read):
    row, needs = chat(answer=tap(500, 250), images=["gone.png"]), {"need_images": False}
    assert texts(read(row, coordinates="norm1000", frame="norm1", needs=needs))[1] == tap(0.5, 0.25)
    assert "need its size" in read(row, coordinates="norm1000", needs=needs).problems[0].cause
    assert texts(read(row | {"width": 1080, "height": "2400"}, coordinates="norm1000", needs=needs))[1] == tap(336, 371)


def test_the_simulator_rows_load_only_with_their_frame(shared):
    folder = shared / "data/gelab/datas"
    with pytest.raises(UserError, match=r"(?s)x 911, y 905.*448x448.*likely frame: norm1000"):
        load(folder / "sft.json")
    loaded = load(f"{folder}/*.json", coordinates="norm1000")
    assert [sample.id for sample in loaded.samples] == ["sft/1", "sft/2", "st_rl/1", "st_rl/2", "test/1"]
    assert "(381,31)" in texts(loaded)[1] and loaded.convention.dialect == "explain_action"
    assert loaded.samples[4].target.boxes[0] == pytest.approx([side * 0.448 for side in (207, 582, 377, 660)])
