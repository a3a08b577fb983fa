"""`vlsft data`, through the command line."""

import base64
import dataclasses
import json
import subprocess
import sys

import pytest
from PIL import ExifTags, Image, ImageDraw

from tests.support.browser import open_browser
from vlsft.cli.main import main
from vlsft.data.chat.writer import ImageFiles
from vlsft.data.images import probe
from vlsft.encoding.prepare import prepare_training
from vlsft.gui.dialects import DIALECTS
from vlsft.gui.geometry import Size
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

HOSTILE = '</span><script>document.title="ran"</script><img src="x" onerror="document.title=1"> \x1b[2J'
SAMPLE_SETS = {
    "gelab/datas/sft.json": ["--coordinates", "norm1000"],
    "aitz": [],
    "agentnet/raw_example.jsonl": [],
    "agentnetbench/s_df0fd37049f470c2.json": [],
    "screenspot/uground_with_images.jsonl": [],
    "screenspot_v2/web_v2_convert_with_images.json": ["--image_root", "screenspot/images"],
}


def data(*words):
    return main(["data", *map(str, words)])


def tap(question="<image>Tap the square", image="screen.png", answer="Action: click(start_box='(810,600)')"):
    return {
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}],
        "images": [image],
    }


def write(path, *rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def trained_rows(model, *flags):
    words = ["--model", model, "--split_dataset_ratio", 0, *flags]
    training = prepare_training(parse_options(SftOptions, list(map(str, words))))
    rows = map(training.encoder.encode, training.train)
    return [(row.ids.tolist(), row.labelled.tolist()) for row in rows], training


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds a white phone screen with a blue square around (810, 600)."""
    screen = Image.new("RGB", (1080, 2400), "white")
    ImageDraw.Draw(screen).rectangle((710, 500, 910, 700), "blue")
    screen.save(tmp_path / "screen.png", compress_level=1)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_check_counts_and_lists_every_problem(folder, capsys):
    rows = write(folder / "rows.jsonl", tap(), '{"messages": [', tap(image="gone.png"), tap("<image><image>"), tap())
    assert data("check", "--dataset", rows, "--coordinates", "pixels", "--json") == 2
    report = json.loads(capsys.readouterr().out)
    assert (report["samples"], report["actions"], report["image_sizes"]) == (2, {"click": 2}, {"1080x2400": 1})
    assert [(problem["file"], problem["record"]) for problem in report["problems"]] == [
        (str(rows), n) for n in (2, 3, 4)
    ]
    assert "gone.png" in report["problems"][1]["cause"]
    assert data("check", rows, "--coordinates", "pixels") == 2
    printed = capsys.readouterr().out
    assert all(problem["cause"] in printed for problem in report["problems"])


def test_check_counts_the_annotations_where_no_screenshot_is_there(folder, capsys):
    (folder / "my.yaml").write_text(
        "episode: run\ngoal: task\nimage: shot\nframe: pixels\naction: do\nactions: {tap: {do: click, point: at}}"
    )
    steps = [
        {"run": "a", "task": "Go", "shot": "gone.png", "do": verb, "at": [5, 50]} for verb in ("tap", "fly", "tap")
    ]
    assert data("check", f"my.yaml::{write(folder / 'steps.jsonl', *steps)}", "--json") == 2
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("episodes", "samples", "actions", "images")] == [1, 2, {"click": 2}, 0]
    assert [problem["record"] for problem in report["problems"] if "missing" in problem["cause"]] == [1, 2, 3]
    assert [problem["record"] for problem in report["problems"] if "unknown action" in problem["cause"]] == [2]


def test_check_names_the_rows_of_a_table_whose_answers_are_empty(folder, capsys):
    assert data("check", write(folder / "rows.csv", "query,response,images", "Hi,,screen.png", "Bye,,"), "--json") == 2
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [(problem["record"], "no answer" in problem["cause"]) for problem in problems] == [(1, True), (2, True)]


def test_check_reads_records_that_are_wrapped_in_one_object(folder, capsys):
    (folder / "my.yaml").write_text(
        "records: data.flows\ngoal: task\nsteps: steps\nimage: shot\nframe: norm1\naction: do\nactions: {back: back}"
    )
    flow = {"task": "Leave", "steps": [{"do": "back"}] * 2}
    wrapped = write(folder / "all.json", {"shot": "screen.png", "data": {"flows": [flow, 7, flow, {"task": "Stay"}]}})
    assert data("check", f"my.yaml::{wrapped}", "--json") == 2
    report = json.loads(capsys.readouterr().out)
    assert (report["episodes"], report["samples"]) == (2, 4)
    assert [problem["record"] for problem in report["problems"]] == [2, 4]


def test_check_says_when_an_optional_key_of_a_template_is_nowhere(folder, capsys):
    (folder / "my.yaml").write_text(
        "goal: task\nimage: shot\nframe: norm1\naction: do\nactions: {back: back}\nskip_if: flagged"
    )
    steps = write(folder / "steps.jsonl", {"task": "Leave", "shot": "screen.png", "do": "back", "wrong": True})
    assert data("check", f"my.yaml::{steps}") == 0
    assert "skip_if: the first steps of a file have no key 'flagged'" in capsys.readouterr().err


def test_check_keeps_a_datasets_control_characters_off_the_terminal(folder, capsys):
    assert data("check", write(folder / "rows.jsonl", tap(image="\x1b[2J.png", answer="Done"))) == 2
    printed = capsys.readouterr()
    assert r"\x1b[2J.png" in printed.out
    assert "\x1b" not in printed.out + printed.err


def test_check_with_a_model_reports_lengths_and_sharing(folder, tiny_model, capsys):
    flags = "--dataset", write(folder / "rows.jsonl", *[tap()] * 4), "--coordinates", "pixels", "--max_pixels", 200704
    assert data("check", "--model", tiny_model, *flags, "--json") == 0
    tokens = json.loads(capsys.readouterr().out)["tokens"]
    length = len(trained_rows(tiny_model, *flags)[0][0][0])
    assert (tokens["total"], tokens["max"], tokens["resized_sizes"]) == (4 * length, length, {"280x644": 1})
    assert tokens["shared_by_group_size"]["1"] == 0.75


def test_the_commands_import_no_torch(folder, tiny_model):
    rows = write(folder / "rows.jsonl", tap(answer="Done"))
    code = f"""
import sys
from vlsft.cli.main import main
for words in (["check"], ["show"], ["export", "--output", "out.jsonl"]):
    assert main(["data", *words, "--dataset", {str(rows)!r}, "--model", {str(tiny_model)!r}]) == 0
assert main(["data", "templates"]) == 0
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_templates_lists_what_is_shipped(capsys):
    assert data("templates") == 0
    names = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")}
    assert {"amex", "screenspot_pro", "default", "qwen_tool_call", "explain_action"} <= names


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chek"], "The nearest is `check`"),
        (["check"], "--dataset is required"),
        (["check", "rows.jsonl", "--max_length", "9"], "--max_length needs --model"),
        (["check", "rows.jsonl", "--reply_coordinates", "model"], "pass --model"),
        (["export", "rows.jsonl", "--output", "new.jsonl"], "pass --model"),
        (["show", "rows.jsonl", "--output", "rows.jsonl"], "no page that vlsft wrote"),
        (["show", "rows.jsonl", "--output", "."], "must name a file"),
        (["show", "rows.jsonl", "--output", "rows.jsonl/page.html"], "cannot be written"),
        (["export", "rows.jsonl", "--reply_coordinates", "pixels", "--output", "screen.png"], "--overwrite"),
        (
            ["export", "rows.jsonl", "--reply_coordinates", "pixels", "--output", "rows.jsonl", "--overwrite"],
            "being read",
        ),
    ],
)
def test_a_mistake_is_one_message_and_changes_no_file(folder, capsys, words, message):
    write(folder / "rows.jsonl", tap(answer="Done"))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert data(*words) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_export_rewrites_points_and_keeps_the_wording(folder, tiny_model):
    rows = write(folder / "rows.jsonl", {"id": "own", **tap(answer="Action: click(start_box='(540,1200)')")})
    flags = "--coordinates", "pixels", "--max_pixels", 1003520
    assert data("export", rows, "--model", tiny_model, *flags, "--output", "out.jsonl") == 0
    expected = tap(image=str(folder / "screen.png"), answer="Action: click(start_box='(336,742)')")
    assert read(folder / "out.jsonl") == [{"id": "own", **expected}]


def assert_export_trains_the_same(model, flags, output, capsys):
    assert data("export", "--model", model, *flags, "--output", output) == 0
    advised = capsys.readouterr().err.rpartition("Train on them with: ")[2].split()
    (before, source), (after, exported) = trained_rows(model, *flags), trained_rows(model, *advised)
    assert after == before
    assert [sample.id for sample in exported.train] == [sample.id for sample in source.train]
    assert len({sample.group for sample in exported.train}) == len({sample.group for sample in source.train})


@pytest.mark.parametrize("name", SAMPLE_SETS)
def test_the_export_of_a_public_sample_trains_to_the_same_ids(shared, tiny_model, tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(shared / "data")
    flags = ["--dataset", name, *SAMPLE_SETS[name], "--max_pixels", 200704, "--max_length", 10**5]
    assert_export_trains_the_same(tiny_model, flags, tmp_path / "out.jsonl", capsys)


@pytest.mark.parametrize("name", [*SAMPLE_SETS, "gelab/datas/st_rl.json", "chat/qwen/demo/single_images.json"])
def test_a_public_sample_with_screenshots_trains(shared, tiny_model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shared / "data")
    own = SAMPLE_SETS["gelab/datas/sft.json"] if name.startswith("gelab") else SAMPLE_SETS.get(name, [])
    flags = [
        "--max_pixels",
        "50176",
        "--max_steps",
        "1",
        "--save_strategy",
        "no",
        "--report_to",
        "none",
        "--add_version",
        "false",
    ]
    assert (
        main(["sft", "--model", str(tiny_model), "--dataset", name, "--output_dir", str(tmp_path), *own, *flags]) == 0
    )
    step = json.loads((tmp_path / "logging.jsonl").read_text().splitlines()[0])
    assert step["loss"] > 0 and step["grad_norm"] > 0


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("frame", "prompt"), [("model", "history"), ("norm1", "thoughts"), ("norm1000", "default")])
def test_the_export_trains_to_the_same_ids_in_every_dialect(
    shared, tiny_model, tmp_path, capsys, dialect, frame, prompt
):
    flags = ["--dataset", shared / "data/aitz", shared / "data/agentnet/raw_example.jsonl", "--skip_bad_rows"]
    flags += ["--dialect", dialect, "--prompt", prompt, "--reply_coordinates", frame, "--max_pixels", 50176]
    assert_export_trains_the_same(tiny_model, flags, tmp_path / "out.jsonl", capsys)


def test_exported_episodes_that_start_on_one_screen_stay_apart(folder, tiny_model, capsys):
    (folder / "mine.yaml").write_text(
        "goal: goal\nepisode: name\nsteps: steps\nimage: shot\nframe: pixels\naction: do\nactions: {stop: finished}\n"
    )
    for name in ("home-a", "home-b", "a", "b"):
        Image.new("RGB", (56, 56), {"a": "red", "b": "blue"}.get(name, "white")).save(folder / f"{name}.png")
    episodes = [
        {"name": name, "goal": "Go", "steps": [{"shot": f"{start}{name}.png", "do": "stop"} for start in ("home-", "")]}
        for name in "ab"
    ]
    write(folder / "rows.jsonl", *episodes)
    assert_export_trains_the_same(tiny_model, ["--dataset", "mine.yaml::rows.jsonl"], folder / "out.jsonl", capsys)


def test_a_cropped_view_is_exported_as_a_picture_of_that_view(folder):
    view = dataclasses.replace(probe(folder / "screen.png"), size=Size(200, 100), crop=(710, 500, 910, 600))
    assert Image.open(ImageFiles(folder / "out_images").path_of(view)).getcolors() == [(200 * 100, (0, 0, 255))]


def test_the_export_of_awkward_rows_trains_to_the_same_ids(folder, family_model, capsys):
    parts = [{"type": "text", "text": "What is an <image> tag?\u2028"}, {"type": "image", "image": "screen.png"}]
    turns = [{"role": "user", "content": "<image>One"}, {"role": "assistant", "content": "<image>", "loss": False}]
    rows = write(
        folder / "rows.jsonl",
        {"messages": [{"role": "user", "content": parts}, {"role": "assistant", "content": " 设置\n"}]},
        {"messages": [*turns, *tap("Two")["messages"]], "images": ["screen.png"]},
        {"messages": [{"role": "system", "content": "Own <image>"}, *tap("No picture", answer="Fine")["messages"]]},
    )
    flags = ["--dataset", rows, "--coordinates", "pixels", "--system", "Given"]
    assert_export_trains_the_same(family_model, flags, folder / "out.jsonl", capsys)


def test_export_gives_embedded_and_turned_images_upright_files_of_their_own(folder):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (112, 56)).save(folder / "turned.jpg", exif=exif)
    embedded = base64.b64encode((folder / "screen.png").read_bytes()).decode()
    rows = write(folder / "rows.jsonl", tap(image="turned.jpg", answer="Done"), tap(image=embedded, answer="Done"))
    assert data("export", rows, "--reply_coordinates", "norm1000", "--output", "out.jsonl") == 0
    paths = [row["images"][0] for row in read(folder / "out.jsonl")]
    assert all(path.startswith(str(folder / "out_images")) for path in paths)
    assert [Image.open(path).size for path in paths] == [(56, 112), (1080, 2400)]


def test_the_page_draws_the_tap_on_its_widget_and_keeps_text_as_text(folder, tiny_model):
    rows = write(folder / "rows.jsonl", {"id": HOSTILE, **tap("<image>" + HOSTILE)}, tap(image=HOSTILE))
    flags = "--coordinates", "pixels", "--max_pixels", 200704, "--output", "page.html"
    assert data("show", rows, "--model", tiny_model, *flags) == 0
    assert data("show", rows, "--model", tiny_model, *flags) == 0  # its own page may be replaced
    with open_browser() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "page.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("script, img").count() == 0
        assert HOSTILE in page.locator(".tokens").text_content()
        assert "record 2" in page.locator("#problems").text_content()
        assert (
            "".join(page.locator(".tokens .label").all_text_contents())
            == "Action: click(start_box='(210,161)')<|im_end|>"
        )
        assert "seen at 280x644" in page.locator("figcaption").text_content()
        mark = page.locator(".marks .dot").bounding_box()
        page.screenshot(path=folder / "seen.png")
    seen = Image.open(folder / "seen.png").convert("RGB")
    x, y = mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2
    assert seen.getpixel((x, y))[0] > 200  # the magenta dot, with the blue square all round it
    around = [seen.getpixel((x + across, y + down)) for across in (-20, 20) for down in (-20, 20)]
    assert all(blue > 200 and red < 60 for red, _, blue in around)


def test_an_unknown_dialect_is_refused_with_the_nearest_name(tmp_path, capsys):
    write(tmp_path / "rows.jsonl", {"query": "Two and two?", "response": "Four."})
    assert data("check", tmp_path / "rows.jsonl", "--dialect", "uitars") == 2
    assert "--dialect 'uitars' is unknown; did you mean 'ui_tars'?" in capsys.readouterr().err
