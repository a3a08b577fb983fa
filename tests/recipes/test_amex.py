"""scripts/recipe_amex.sh, on a toy download and a tiny model."""

import json
import os

import pytest

from tests.support.downloads import amex_download, screenspot_download
from tests.support.evaluation import read_lines
from tests.support.shell import run_bash
from vlsft.cli.main import main
from vlsft.data.convention import Convention
from vlsft.data.load import load_samples
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

RECIPE = "scripts/recipe_amex.sh 'my data/AMEX' screenspot"


def briefly(argv):
    """An untrained model never ends its reply."""
    return main(argv if argv[1] == "compare" else [*argv, "--max_new_tokens", "2"])


@pytest.fixture
def amex(clone):
    screenspot_download(clone / "screenspot")
    return amex_download(clone / "my data/AMEX", 3)


def test_it_goes_from_the_download_to_scores_and_a_second_run_changes_nothing(clone, amex, tiny_model, capsys):
    def run():
        flags = "--max_steps 2 --report_to none"
        return run_bash(f"{RECIPE} {flags}", clone, briefly, MODEL=tiny_model, NPROC_PER_NODE=1, MAX_PIXELS=4000)

    downloaded = sorted(amex.rglob("*"))
    assert run() == 0
    output = clone / "output/amex"
    log = read_lines(output / "run/logging.jsonl")
    (validation,) = (line for line in log if "eval_loss" in line)
    assert Convention.load(output / "run/last").max_pixels == 4000
    for name, in_log in (("amex", "amex_val"), ("screenspot", "screenspot")):
        before, after = (
            json.loads((output / f"{name}-{when}/summary.json").read_text()) for when in ("before", "after")
        )
        assert before["samples"] == after["samples"] == 2
        assert after["eval_loss"] == pytest.approx(validation[f"eval_{in_log}_loss"], rel=0.01)
        assert after["eval_loss"] != before["eval_loss"]
        assert after["step_accuracy"] == validation[f"eval_{in_log}_step_acc"]
    assert capsys.readouterr().out.count("\ndifference ") == 2
    assert sorted(amex.rglob("*")) == downloaded

    assert run() == 0
    steps = [[line for line in lines if "loss" in line] for lines in (log, read_lines(output / "run/logging.jsonl"))]
    assert steps[0] == steps[1] and len(steps[0]) == 2


def training_options(clone, **variables):
    """What the recipe asks of `vlsft sft`, and on how many ranks."""
    asked = []

    def note(argv):
        asked.append((parse_options(SftOptions, argv[1:]), int(os.environ["NPROC_PER_NODE"])))
        return 1

    assert run_bash(RECIPE, clone, note, **variables) == 1
    (only,) = asked  # nothing is scored after a failed run
    return only


@pytest.mark.parametrize(("variables", "gpus"), [({}, 8), ({"NPROC_PER_NODE": 4}, 4)])
def test_a_step_has_128_samples_on_any_number_of_gpus(clone, amex, variables, gpus):
    options, ranks = training_options(clone, **variables)
    assert (ranks, options.samples_per_step(ranks)) == (gpus, 128)
    assert (options.model, options.tuner_type) == ("Qwen/Qwen2.5-VL-7B-Instruct", "full")
    assert (options.learning_rate, options.warmup_ratio, options.num_train_epochs) == (1e-5, 0.05, 1)
    assert options.freeze_vit and options.freeze_aligner


def test_every_100th_episode_is_held_out_with_its_boxes(clone):
    amex_download(clone / "my data/AMEX", 101)
    options, _ = training_options(clone)
    train, held_out = (
        load_samples([str(clone / spec)], options, Convention("pixels"), None).samples
        for spec in (*options.dataset, options.val_dataset[0])
    )
    assert [sample.id for sample in held_out] == ["0000/1", "0000/2", "0100/1", "0100/2"]
    assert [sample.id for sample in train] == [f"{episode:04}/{step}" for episode in range(1, 100) for step in (1, 2)]
    assert held_out[0].target.boxes and train[0].target.boxes


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("scripts/recipe_amex.sh 'my data/AMEX' --max_steps 2", "usage: "),
        ("scripts/recipe_amex.sh screenspot screenspot", "screenspot has no folder instruction_anno"),
        (f"NPROC_PER_NODE=gpu {RECIPE}", "NPROC_PER_NODE must be a number"),
        (f"rm my*/AMEX/instruction_anno/*; {RECIPE}", "holds 0 episode file(s)"),
        (f"mkdir -p output/amex/data; {RECIPE}", "output/amex/data was not split from"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(clone, amex, command, cause, capfd):
    assert run_bash(command, clone, pytest.fail) == 2
    assert cause in capfd.readouterr().err
