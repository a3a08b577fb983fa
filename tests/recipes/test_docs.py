"""Every example in README.md and docs/, run as it is written, in a folder that holds the files that it names."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.datasets import save_json, save_picture
from tests.support.downloads import SCREENSHOT, amex_download, screenspot_download
from tests.support.evaluation import grounding_set, tap, vlsft, write_lines
from tests.support.shell import ROOT, checkout, run_bash, write_program
from vlsft.cli.cluster import Cluster
from vlsft.cli.main import main
from vlsft.gui.actions_json import from_json
from vlsft.options.eval import EvalOptions
from vlsft.options.logs import logs_parser
from vlsft.options.parse import parse_options

SHELLS = ("bash", "sh", "shell")
RUNNABLE = re.compile(r"vlsft|scripts/\w+\.sh|sbatch|pip|pytest|source|\.|export|\.venv/bin/\w+")
HUB_MODEL = re.compile(r"(Qwen|HuggingFaceTB)/[\w.-]+")
SMALLER = {
    "sft": "--max_steps 1 --max_new_tokens 2 --report_to none",
    "eval": "--max_new_tokens 2",
    "demo": "--episodes 4 --held_out_episodes 1 --max_steps 1",
}
TUNED = "output/v0/checkpoint-300"
WHERE_A_PAGE_SAYS_DOTS = f"--model {TUNED} --dataset train.jsonl --coordinates pixels"


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", page.read_text())


def example(page, language, holding):
    return next(text for kind, text in blocks(ROOT / "docs" / page) if kind == language and holding in text)


def programs(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        words.whitespace_split, starts = True, True
        for word in words:
            if starts and not re.match(r"\w+=", word):
                yield word
                starts = False
            starts |= word in ("&&", "||", ";", "|")


def write_datasets(folder):
    amex_download(folder / "AMEX", 2)
    screenspot_download(folder / "ScreenSpot")
    target = {"img_filename": "shot.png", "instruction": "close", "bbox": [30, 60, 10, 20]}
    save_json(folder / "targets.json", [target])
    (folder / "screenspot_pro").mkdir()
    _, targets = grounding_set(folder / "screenspot_pro", 2, size=SCREENSHOT)
    write_lines(folder / "replies.jsonl", ({"id": one["id"], "response": tap(500, 500)} for one in targets))
    for name in ("shot", "home", "settings"):
        save_picture(folder / f"{name}.png", SCREENSHOT)
    answer = {"role": "assistant", "content": "Action: click(start_box='(20,30)')"}
    rows = [
        {"messages": [{"role": "user", "content": f"<image>Open {name}"}, answer], "images": [f"{name}.png"]}
        for name in ("home", "settings")
    ]
    for name in ("train.jsonl", "val.jsonl"):
        write_lines(folder / name, rows)
    save_json(folder / "train.json", rows)


def write_own_examples(folder):
    """The files whose contents the docs give."""
    row = json.loads(example("data.md", "json", '"messages"'))
    record = json.loads(example("templates.md", "json", '"events"'))
    write_lines(folder / "rows.jsonl", [row])
    write_lines(folder / "recordings.jsonl", [record])
    for picture in (*row["images"], *(event["shot"] for event in record["events"])):
        save_picture(folder / picture)
    (folder / "my.yaml").write_text(example("templates.md", "yaml", "steps: events"))


def write_runs(folder, model):
    """A tuned model that answers any screen with a tap, and an adapter on it."""

    def train(run, *flags):
        output = ("--output_dir", folder / "output" / run, "--add_version", "false", "--report_to", "none")
        batch = ("--per_device_train_batch_size", 3, "--gradient_accumulation_steps", 1)
        assert vlsft("sft", "--dataset", taps, *output, *batch, *flags) == 0

    tap = {"shot": "home.png", "type": "tap", "x": 5, "y": 5}
    episodes = [
        {"session": task, "task": task, "events": [tap] * steps} for task, steps in (("Open", 1), ("Turn on Wi-Fi", 2))
    ]
    taps = f"{folder / 'my.yaml'}::{write_lines(folder / 'taps.jsonl', episodes)}"
    (folder / "short.yaml").write_text('system: Act.\nuser: "{history}{screenshot}{goal}"\nhistory: {actions: 1}\n')
    short = ("--prompt", folder / "short.yaml", "--dialect", "pyautogui")
    train("v0", "--model", model, *short, "--tuner_type", "full", "--learning_rate", 5e-3, "--max_steps", 40)
    tuned = (folder / "output/v0/checkpoint-40").rename(folder / TUNED)
    train("v1", "--model", tuned, "--max_steps", 1)
    for copy in ("run", "v2-20250101-000000"):
        shutil.copytree(folder / "output/v1", folder / "output" / copy)


@pytest.fixture(scope="module")
def named_files(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("named")
    write_datasets(folder)
    write_own_examples(folder)
    write_runs(folder, tiny_model)
    return folder


@pytest.fixture
def desk(named_files, tmp_path, monkeypatch):
    folder = checkout(shutil.copytree(named_files, tmp_path / "desk"))
    # test_scripts.py plays Slurm's part. Here its script's flags go straight to the script that it starts.
    write_program(
        folder / ".venv/bin/sbatch",
        '[[ -f $1 ]] && NNODES=2 NODE_RANK=0 MASTER_ADDR=localhost exec scripts/sft_multi_node.sh "${@:2}"',
    )
    monkeypatch.chdir(folder)
    return folder


def stand_in_for(word, models):
    if word == "...":
        return WHERE_A_PAGE_SAYS_DOTS.split()
    if HUB_MODEL.fullmatch(word):
        return [TUNED if "Qwen2.5" in word else str(models("idefics3" if "Smol" in word else "qwen3_vl"))]
    if re.search(r"/checkpoint-\d+$", word):  # toy runs are short
        return [str(path) for path in Path(word).parent.glob("checkpoint-*")]
    return [word]


def at_toy_size(argv, models):
    """One process, a tiny model in place of a hub's, and one step."""
    Cluster.from_environment()
    if "--dry_run" not in argv:
        os.environ.update(NPROC_PER_NODE="1", NNODES="1")
    if "--endpoint" in argv:  # it needs a server, so it is only parsed
        return 0 if parse_options(EvalOptions, argv[1:]).endpoint else 1
    if argv[0] == "logs" and logs_parser().parse_args(argv[1:]).command == "tail":  # following may never end
        argv = [word for word in argv if word not in ("-f", "--follow")]
    words = [part for word in argv for part in stand_in_for(word, models)]
    if words[1:2] != ["compare"]:
        words += SMALLER.get(words[0], "").split()
    if words[0] == "eval" and "--split_dataset_ratio" in words:
        words += ["--split_dataset_ratio", "0.5"]
    return main(words)


def command_for_yaml(text):
    """Tells a template, a prompt and a file of options apart by the keys that each requires."""
    Path("example.yaml").write_text(HUB_MODEL.sub(TUNED, text))
    if re.search(r"(?m)^frame:", text):
        return "vlsft data check --dataset example.yaml::recordings.jsonl"
    if re.search(r"(?m)^user:", text):
        return "vlsft data check --dataset AMEX --prompt example.yaml"
    return "vlsft sft example.yaml --dry_run true"


EXAMPLES = [
    pytest.param(language, text, id=f"{page.name}-{number}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, (language, text) in enumerate(blocks(page), start=1)
    if language != "text"
]


@pytest.mark.parametrize(("language", "text"), EXAMPLES)
def test_the_example_works(language, text, desk, tiny_models):
    if language == "python":
        exec(text, {})
    elif language == "json":
        value = json.loads(text)
        assert "action" not in value or from_json(value)
    else:
        assert language in (*SHELLS, "yaml"), "mark a block that is not to be run as `text`"
        commands = command_for_yaml(text) if language == "yaml" else text
        assert [name for name in programs(commands) if not RUNNABLE.fullmatch(name)] == []
        if "--result_path replies.jsonl" in commands:
            (desk / "replies.jsonl").unlink()
        sizes = {"SCREENS": 1, "HELD_OUT_SCREENS": 1}
        assert run_bash(commands, desk, lambda argv: at_toy_size(argv, tiny_models), **sizes) == 0
