import json
import random
import subprocess
import sys
import time
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from tests.support.evaluation import (
    centre,
    evaluate,
    grounding_set,
    read_lines,
    saved_flags,
    score_saved,
    tap,
    vlsft,
    write_lines,
)
from vlsft.data.cache import SETTLE_S
from vlsft.data.convention import Convention
from vlsft.data.load import load_samples
from vlsft.evaluate.folder import open_folder
from vlsft.evaluate.intervals import accuracy_interval, difference_interval, resampled_interval
from vlsft.gui.actions import Kind, Reply
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point
from vlsft.gui.scoring import PROTOCOLS
from vlsft.options.data import DataOptions
from vlsft.options.eval import ProtocolName


@pytest.fixture
def taps(tmp_path):
    return grounding_set(tmp_path, images=False)


def right_replies(records):
    return {record["id"]: tap(*centre(record)) for record in records}


def test_the_flag_names_every_protocol():
    assert set(get_args(ProtocolName)) == set(PROTOCOLS)


def test_real_replies_get_their_recorded_verdicts(shared, tmp_path):
    file = shared / "data/screenspot_v2/maiui_predictions.jsonl"
    records = read_lines(file)
    replies = {record["id"]: record["raw_response"] for record in records}
    summary = score_saved(tmp_path / "out", file, replies, frame="norm1000")
    recorded = [dict.fromkeys(("strict", "screenspot"), record["correctness"] == "correct") for record in records]
    assert [line["verdicts"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == recorded
    assert (summary["samples"], summary["correct"], summary["frame_fit"]) == (200, 190, None)
    misread = score_saved(tmp_path / "misread", file, replies, frame="pixels")
    assert misread["frame_fit"]["frame"] == "norm1000"
    assert "--reply_coordinates norm1000" in (tmp_path / "misread/report.html").read_text()


PUBLIC_SETS = [
    "agentnet/raw_example.jsonl",
    "agentnetbench/s_df0fd37049f470c2.json",
    "aitw/decoded_tfrecord_3_steps.json",
    "aitz/google_apps",
    "amex/overlay_manifest_e8ba0101.json",
    "androidcontrol/decoded_tfrecord_3_episodes.json",
    "androidcontrol/uis1_evaluation_std.jsonl#200",
    "mind2web/uground_cross_task_blocks.jsonl",
    "screenspot/uground_with_images.jsonl",
    "screenspot_pro/vscode_macos.json",
    "screenspot_v2/screenspot_mobile_v2_convert.json",
]


def off_target(action, target):
    """The corner that is furthest from the true point and in none of the boxes, or else another kind of action."""
    if action.kind is Kind.SCROLL:
        return replace(action, point=None, end=None, direction=action.direction.opposite)
    if action.point is None:
        return replace(action, kind=Kind.WAIT if action.kind is Kind.FINISHED else Kind.FINISHED)
    width, height = target.screen
    return replace(action, point=Point(width * (action.point.x < width / 2), height * (action.point.y < height / 2)))


@pytest.mark.parametrize("name", PUBLIC_SETS)
def test_a_datasets_own_answers_score_full_marks_in_every_dialect_and_none_when_moved(shared, tmp_path, name):
    dataset = f"{shared}/data/{name}"
    # Without an image or its size, only the dataset's own frame can be scored.
    loaded = {
        frame: load_samples([dataset], DataOptions(), Convention(frame), None, need_images=False).samples
        for frame in ("pixels", "norm1000", "norm1")
    }
    frames = [frame for frame, samples in loaded.items() if samples]
    for place, dialect in enumerate(DIALECTS.values()):
        samples = loaded[frame := frames[place % len(frames)]]
        for moved in (False, True)[: 1 + (dialect.name == "json")]:
            replies = {}
            for sample in samples:
                actions = tuple(off_target(one, sample.target) if moved else one for one in sample.target.actions)
                replies[sample.id] = dialect.write(Reply(actions), scale_of(frame, sample.target.screen))
            flags = ("--dialect", dialect.name, "--skip_bad_rows", "true", "--report_screenshots", 0)
            summary = score_saved(tmp_path / f"{dialect.name}{moved:d}", dataset, replies, *flags, frame=frame)
            assert summary["samples"] == len(samples) > 0
            if moved:
                assert summary["step_accuracy"] <= 0.05  # a few boxes span the screen
            else:
                assert {under["step_accuracy"] for under in summary["protocols"].values()} == {1}, dialect.name


@pytest.mark.parametrize("dialect", DIALECTS)
def test_exported_rows_score_as_chat_and_as_replies_in_the_models_frame(tmp_path, tiny_model, dialect):
    dataset, _ = grounding_set(tmp_path, size=(540, 1200))
    model = ("--model", tiny_model, "--max_pixels", 50_000)
    assert vlsft("data", "export", dataset, "--output", tmp_path / "rows.jsonl", "--dialect", dialect, *model) == 0
    replies = {row["id"]: row["messages"][-1]["content"] for row in read_lines(tmp_path / "rows.jsonl")}
    assert score_saved(tmp_path / "a", dataset, replies, *model, frame="model")["correct"] == 6
    as_chat = score_saved(
        tmp_path / "b", tmp_path / "rows.jsonl", replies, *model, "--coordinates", "model", frame="model"
    )
    assert as_chat["correct"] == 6
    assert score_saved(tmp_path / "c", dataset, replies, *model)["frame_fit"]["frame"] == "model"


def test_empty_prose_and_cut_off_replies_are_counted_and_kept(tmp_path):
    dataset, records = grounding_set(tmp_path, 4, images=False)
    texts = [tap(*centre(records[0])), "", "I would tap the button.", '<tool_call>\n{"name": "mobile_use", "argum']
    summary = score_saved(tmp_path / "out", dataset, {f"s{at}": text for at, text in enumerate(texts)})
    assert (summary["samples"], summary["correct"], summary["parse_failures"]) == (4, 1, 3)
    assert [line["response"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == texts


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_reply_crashes_the_run_or_is_executed(tmp_path, dialect):
    witness = tmp_path / "witness"
    texts = [
        f"__import__('pathlib').Path('{witness}').touch()",
        f"pyautogui.click(x=open('{witness}', 'w').write('1'), y=2)",
        f"Action: click(start_box=open('{witness}', 'w'))",
        '{"action": "click", "point": [NaN, Infinity]}',
        "pyautogui.click(x=nan, y=1e999)",
        '{"action": "click", "point": [1e9, -1e9]}',
        "pyautogui.click(x=1, y=1)\n" * 5000,
        "tap " * 100_000,
        "[" * 50_000,
        "\ud83d\x00\x1b[2J\u2028",
    ]
    dataset, _ = grounding_set(tmp_path, len(texts), images=False)
    replies = {f"s{at}": text for at, text in enumerate(texts)}
    summary = score_saved(tmp_path / "out", dataset, replies, "--dialect", dialect)
    assert (summary["samples"], summary["correct"], witness.exists()) == (len(texts), 0, False)
    assert [line["response"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == texts


def test_the_summary_counts_what_was_planted(tmp_path, taps, capsys):
    dataset, records = taps
    replies = right_replies(records) | {"s2": tap(-99, -99), "s4": '{"action": "wait"}'}
    del replies["s5"]
    summary = score_saved(tmp_path / "out", dataset, replies)
    expected = {"protocol": "strict", "correct": 3, "type_accuracy": 4 / 6, "grounding_accuracy": 0.5, "missing": 1}
    assert (expected | {"episodes": 3, "episode_success": 1 / 3, "parse_failures": 0}).items() <= summary.items()
    assert {cause for cause, count in summary["causes"].items() if count} == {"missed_target", "wrong_type", "missing"}
    assert summary["confusion"] == {"click": {"click": 4, "wait": 1, "(none)": 1}}
    assert {name: row["correct"] for name, row in summary["by_group"]["ui_type"].items()} == {"icon": 2, "text": 1}
    assert summary["protocols"]["screenspot"]["figures"]["cells"] == {"android / icon": 2 / 3, "android / text": 1 / 3}
    assert "1 sample(s) have no reply and count as wrong, such as 's5'" in capsys.readouterr().out


def test_a_lenient_protocol_heads_the_summary_with_strict_beside_it(tmp_path, taps):
    dataset, records = taps
    replies = {record["id"]: tap(centre(record)[0], centre(record)[1] + 40) for record in records}
    summary = score_saved(tmp_path / "out", dataset, replies, "--protocol", "aitw")
    assert (summary["protocol"], summary["correct"], summary["by_action"]["click"]["protocol"]) == ("aitw", 6, "aitw")
    assert {name: row["correct"] for name, row in summary["protocols"].items()} == {
        "aitw": 6,
        "strict": 0,
        "screenspot": 0,
    }


def test_answers_that_are_no_action_stay_out_of_step_accuracy(tmp_path):
    answers = ["Action: press_back()", "A settings page.", "A map."]
    grounding_set(tmp_path, 1)
    rows = [
        {"id": at, "query": "<image>Now?", "response": text, "images": ["taps0.png"]} for at, text in enumerate(answers)
    ]
    replies = {0: "Action: press_home()", 1: "A settings page.", 2: "A list."}
    summary = score_saved(tmp_path / "out", write_lines(tmp_path / "rows.jsonl", rows), replies)
    assert [summary[name] for name in ("samples", "correct", "text_samples", "text_accuracy")] == [1, 0, 2, 0.5]


def test_replies_in_another_dialect_are_pointed_out(tmp_path, taps):
    replies = {record["id"]: "pyautogui.press('enter')" for record in taps[1]}
    assert "--dialect pyautogui" in score_saved(tmp_path / "out", taps[0], replies, "--dialect", "json")["notes"][0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"id": "s9", "response": "x"}', "record 2: unknown id 's9'; the dataset's look like 's0'"),
        ('{"id": "s0", "response": "x"}', "record 2: the id 's0' repeats record 1"),
        ('{"response": "x"}', "record 2: it needs an `id`"),
        ('{"id": "s1", "prediction": "x"}', "record 2: it has no `response`"),
        ('{"id": "s1", "response": {"action": "wait"}}', "record 2: `response` must be text"),
        ('{"id": "s1", "resp', "record 2: broken JSON"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(tmp_path, taps, capsys, line, words):
    flags = saved_flags(taps[0], {"s0": "x"}, tmp_path / "replies.jsonl")
    with (tmp_path / "replies.jsonl").open("a") as file:
        print(line, file=file)
    assert vlsft("eval", *flags, "--output_dir", tmp_path / "out") == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "words"), [((), "--reply_coordinates"), (("--reply_coordinates", "model"), "--model")]
)
def test_the_frame_is_never_guessed(taps, capsys, flags, words):
    assert vlsft("eval", "--dataset", taps[0], "--predictions", taps[0], *flags) == 2
    assert words in capsys.readouterr().err


def test_results_and_users_files_are_never_overwritten(tmp_path, taps, capsys):
    dataset, records = taps
    own = saved_flags(dataset, right_replies(records), tmp_path / "predictions.jsonl")
    before = (tmp_path / "predictions.jsonl").read_bytes()
    assert vlsft("eval", *own, "--output_dir", tmp_path) == 2
    assert (tmp_path / "predictions.jsonl").read_bytes() == before

    first = evaluate(tmp_path / "out", *own)
    assert evaluate(tmp_path / "out", *own) == first
    other = saved_flags(dataset, {"s0": "x"}, tmp_path / "other.jsonl")
    assert vlsft("eval", *other, "--output_dir", tmp_path / "out") == 2
    assert "differs in: replies" in capsys.readouterr().err
    assert json.loads((tmp_path / "out/summary.json").read_text()) == first


def test_two_runs_cannot_share_a_folder(tmp_path, taps, capsys):
    with open_folder(str(tmp_path / "out"), {}):
        flags = saved_flags(taps[0], {"s0": "x"}, tmp_path / "replies.jsonl")
        assert vlsft("eval", *flags, "--output_dir", tmp_path / "out") == 2
    assert "Another evaluation is writing" in capsys.readouterr().err


def test_saved_replies_and_the_package_need_no_torch(tmp_path, taps, tiny_model):
    flags = saved_flags(taps[0], right_replies(taps[1]), tmp_path / "replies.jsonl")
    code = (
        "import sys; from vlsft import Action; from vlsft.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, "eval", *flags, "--model", tiny_model], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("output/eval/*/report.html"))) == 1


def test_the_interval_is_that_of_drawing_whole_episodes():
    rng = random.Random(0)
    episodes = [(steps * (rng.random() < 0.7), steps) for steps in rng.choices(range(1, 20), k=80)]
    drawn = np.array([rng.choices(episodes, k=80) for _ in range(2000)]).sum(axis=1)
    low, high = resampled_interval(episodes)
    assert (low, high) == pytest.approx(np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]), abs=0.015)
    as_steps = resampled_interval([(min(right, 1), 1) for right, steps in episodes for _ in range(steps)])
    assert high - low > 2.5 * (as_steps[1] - as_steps[0])


def test_a_few_episodes_give_no_certainty():
    assert accuracy_interval([(1, 1)] * 10) == pytest.approx((0.7225, 1), abs=1e-4)
    assert accuracy_interval([(4, 10), (6, 10)]) == pytest.approx((0.0945, 0.9055), abs=1e-4)
    assert (difference_interval([(1, 1)] * 5), difference_interval([(1, 1)] * 6)) == ((0, 1), (1, 1))


def test_compare_pairs_the_samples(tmp_path, capsys):
    dataset, records = grounding_set(tmp_path, 60, images=False)
    right = right_replies(records)
    score_saved(tmp_path / "a", dataset, right | {f"s{at}": "?" for at in range(30)})
    score_saved(tmp_path / "b", dataset, right | {"s0": "?", "s59": tap(-99, -99)})
    capsys.readouterr()
    assert vlsft("eval", "compare", tmp_path / "a", tmp_path / "b", "--format", "json") == 0
    result = json.loads(capsys.readouterr().out)
    assert [change["id"] for change in result["fixed"]] == [f"s{at}" for at in range(1, 30)]
    assert result["broken"] == [{"id": "s59", "cause_in_b": "missed_target"}]
    low, high = result["difference_interval"]
    assert 0.2 < low < result["difference"] == 28 / 60 < high < 0.7
    assert vlsft("eval", "compare", tmp_path / "b", tmp_path / "a/predictions.jsonl") == 0
    assert "difference -46.7 points" in capsys.readouterr().out


def test_compare_refuses_other_data_and_unfinished_runs(tmp_path, capsys):
    for seed, name in enumerate("ab"):
        dataset, records = grounding_set(tmp_path, images=False, name=name, seed=seed)
        score_saved(tmp_path / name, dataset, right_replies(records))
    assert vlsft("eval", "compare", tmp_path / "a", tmp_path / "b") == 2
    assert "the data differs" in capsys.readouterr().err
    (tmp_path / "b/summary.json").unlink()
    assert vlsft("eval", "compare", tmp_path / "a", tmp_path / "b") == 2
    assert "unfinished" in capsys.readouterr().err


def test_saved_replies_take_a_screenshots_real_size_and_vouch_for_no_more(tmp_path, capsys):
    dataset, records = grounding_set(tmp_path, 2)
    shot = tmp_path / "taps0.png"
    Image.open(shot).resize((432, 960)).save(shot)
    shot.write_bytes(shot.read_bytes()[:-100])
    time.sleep(SETTLE_S)  # so that the check is kept
    replies = {record["id"]: tap(*(2 * number for number in centre(record))) for record in records}
    assert score_saved(tmp_path / "out", dataset, replies)["correct"] == 2
    assert vlsft("data", "check", "--dataset", dataset) != 0
    assert "truncated" in "".join(capsys.readouterr())


def test_a_protocol_of_boxes_refuses_data_without_any_and_counts_samples_without_one(tmp_path, capsys):
    dataset, _ = grounding_set(tmp_path, 2)
    row = {"id": "a", "query": "<image>Go", "response": tap(9, 9), "images": ["taps0.png"]}
    rows = write_lines(tmp_path / "rows.jsonl", [row])
    flags = ("--protocol", "screenspot", "--coordinates", "pixels")
    saved = saved_flags(rows, {"a": tap(9, 9)}, tmp_path / "replies.jsonl")
    assert vlsft("eval", *saved, *flags, "--output_dir", tmp_path / "none") == 2
    assert "has no boxes" in capsys.readouterr().err
    summary = score_saved(tmp_path / "some", rows, {"rows/a": tap(9, 9)}, *flags, "--dataset", dataset)
    assert "1 sample(s) have no target box" in summary["notes"][0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("eval", "--dataset", "d", "--served_model_name", "n"), "--served_model_name goes with --endpoint"),
        (("infer", "--val_dataset", "d", "--instruction", "Tap."), "--instruction goes with --image"),
    ],
)
def test_a_flag_of_another_mode_is_refused(capsys, words, cause):
    assert vlsft(*words, "--model", "m") == 2
    assert cause in capsys.readouterr().err
