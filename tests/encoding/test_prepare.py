"""From a command line to the samples that training gets."""

import json
import shutil

import pytest
from PIL import Image

from vlsft.data.convention import Convention
from vlsft.data.sample import Problem
from vlsft.encoding.prepare import open_model, prepare_training
from vlsft.encoding.problems import count_causes, write_skipped
from vlsft.errors import UserError
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions


def chat(question, *answers, images=()):
    messages = []
    for answer in answers:
        answer = answer if isinstance(answer, dict) else {"content": answer}
        messages += [{"role": "user", "content": question}, {"role": "assistant", **answer}]
    return {"messages": messages or [{"role": "user", "content": question}], "images": list(images)}


def good_rows(count):
    return [chat(f"Question {number}" + "?" * number, f"Answer {number}") for number in range(count)]


def labels_of(data, index=0):
    row = data.encoder.encode(data.train[index])
    return data.encoder.vocabulary.decode(row.ids[row.labelled].tolist())


@pytest.fixture
def prepare(tiny_model, tmp_path):
    def run(rows, *flags, name="rows.jsonl", model=tiny_model):
        path = write(tmp_path / name, rows)
        return prepare_training(options_of("--model", model, "--dataset", path, *flags))

    return run


def options_of(*words):
    return parse_options(SftOptions, list(map(str, words)))


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_long_row_is_never_cut_and_the_message_names_the_ways_out(prepare, tmp_path):
    Image.new("RGB", (448, 448)).save(tmp_path / "a.png")
    rows = [chat("<image>Tap", "Done", images=["a.png"])]
    length = prepare(rows).lengths[0]
    assert prepare(rows, "--max_length", length).lengths.tolist() == [length]
    expected = rf"record 1: it is {length} tokens long, 256 of them for images.*--max_length 128.*--max_pixels"
    with pytest.raises(UserError, match=expected):
        prepare(rows, "--max_length", 128)


def test_a_placeholder_gives_the_grids_tokens_wherever_it_stands(prepare, tmp_path):
    Image.new("RGB", (84, 56)).save(tmp_path / "a.png")
    rows = [
        chat(text, "<video> <|image_pad|>", images=["a.png"]) for text in ("<image>Tap", "<image>\nTap", "Tap<image>")
    ]
    data = prepare(rows, "--system", "An <image> is text here")
    assert [data.encoder.encode(sample).is_image.sum() for sample in data.train] == [6, 6, 6]


def test_every_bad_row_of_training_and_validation_is_listed_at_once(prepare, tmp_path):
    Image.new("RGB", (2048, 9)).save(tmp_path / "thin.png")
    validation = write(tmp_path / "held.jsonl", [*good_rows(1), chat("No answer")])
    rows = [chat("x" * 999, "ok")] * 60 + [chat("<image>", "ok", images=["thin.png"]), *good_rows(1)]
    with pytest.raises(UserError) as stop:
        prepare(rows, "--val_dataset", validation, "--max_length", 200)
    lines = str(stop.value).splitlines()
    assert lines[0] == "62 bad rows:"
    assert all(f"rows.jsonl, record {record}:" in lines[record] for record in range(1, 62))
    assert "2048x9" in lines[61]
    assert "held.jsonl, record 2:" in lines[62]
    assert "--skip_bad_rows" in lines[63]


def test_skipped_rows_are_counted_by_cause_and_written_down(prepare, tmp_path, capsys):
    rows = good_rows(8)
    rows[3:3] = [chat("x" * 999, "ok"), chat("No answer"), chat("y" * 5000, "ok")]
    data = prepare(rows, "--max_length", 200, "--skip_bad_rows", "true")
    assert [labels_of(data, index) for index in range(len(data.train))] == [f"Answer {n}<|im_end|>" for n in range(8)]
    said = capsys.readouterr().err
    assert "Kept 8 samples and skipped 3 bad rows" in said
    assert "2 like this: it is" in said
    written = [json.loads(line) for line in write_skipped(data.skipped, tmp_path).read_text().splitlines()]
    assert [(row["file"], row["record"]) for row in written] == [(str(tmp_path / "rows.jsonl"), n) for n in (4, 5, 6)]
    assert write_skipped([], tmp_path) is None


def test_skipping_every_row_is_an_error(prepare):
    with pytest.raises(UserError, match="No row is left"):
        prepare([chat("No answer"), chat("Masked", {"content": "ok", "loss": False})], "--skip_bad_rows", "true")


def test_causes_that_differ_only_in_particulars_count_as_one():
    causes = [
        *("image /data/a/1.png is missing", "image b.jpg is missing", "image C:/x/y.png is missing"),
        *("unknown action 'fly'", "unknown action 'swim'", "image /data/a/2.png is empty"),
    ]
    counted = count_causes([Problem("rows.jsonl", 1, cause) for cause in causes])
    assert counted == [(causes[0], 3), (causes[3], 2), (causes[5], 1)]


def test_loss_can_be_kept_off_a_turn_or_on_the_last_one(prepare):
    rows = [chat("Next", "one", {"content": "two", "loss": False}, "three")]
    assert labels_of(prepare(rows)) == "one<|im_end|>three<|im_end|>"
    assert labels_of(prepare(rows, "--loss_scale", "last_round")) == "three<|im_end|>"


def test_the_split_keeps_lengths_with_their_samples(prepare):
    data = prepare(good_rows(20), "--split_dataset_ratio", 0.25)
    assert (len(data.train), [len(samples) for samples in data.validation.values()]) == (15, [5])
    assert data.lengths.tolist() == [len(data.encoder.encode(sample)) for sample in data.train]


def test_validation_sets_stay_apart_and_replace_the_split(prepare, tmp_path):
    sets = [write(tmp_path / "phone.jsonl", good_rows(1)), write(tmp_path / "web.jsonl", good_rows(3))]
    data = prepare(good_rows(20), "--split_dataset_ratio", 0.25, "--val_dataset", *sets)
    assert len(data.train) == 20
    assert {name: len(samples) for name, samples in data.validation.items()} == {"phone": 1, "web": 3}


def test_the_digest_follows_the_data_and_not_its_place(prepare, tmp_path):
    def digest(folder, colour="red", answer="Done"):
        (tmp_path / folder).mkdir()
        Image.new("RGB", (56, 56), colour).save(tmp_path / folder / f"{folder}.png")
        return prepare([chat("<image>Tap", answer, images=[f"{folder}.png"])], name=f"{folder}/{folder}.jsonl").digest

    first = digest("here")
    assert digest("there") == first
    assert len({first, digest("blue", colour="blue"), digest("text", answer="Gone")}) == 3


def test_flags_win_over_the_checkpoints_record_and_that_over_defaults(tiny_model, tmp_path, monkeypatch):
    def opened(model, *flags):
        encoder, convention = open_model(options_of("--model", model, "--dataset", "unused", *flags))
        assert encoder.limits == (convention.min_pixels, convention.max_pixels)
        return convention.frame, convention.dialect, convention.system, convention.max_pixels

    checkpoint = shutil.copytree(tiny_model, tmp_path / "checkpoint")
    Convention(frame="norm1000", dialect="ui_tars", system="Saved", max_pixels=50176).save(checkpoint)
    assert opened(tiny_model)[:3] == ("resized", None, None)
    assert opened(tiny_model, "--coordinates", "as_written")[0] is None
    assert opened(checkpoint) == ("norm1000", "ui_tars", "Saved", 50176)
    flags = "--reply_coordinates", "model", "--dialect", "json", "--system", "Given", "--max_pixels", 100352
    assert opened(checkpoint, *flags) == ("resized", "json", "Given", 100352)
    monkeypatch.setenv("IMAGE_MAX_TOKEN_NUM", "10")
    assert opened(checkpoint)[3] == 10 * 28 * 28
