import json
import shutil

import pytest
import torch

from tests.support.checkpoints import (
    FULL,
    LORA,
    assert_same_run,
    checkpoint_names,
    command,
    run_on,
    steps_of,
    weights_of,
    write_rows,
)
from vlsft.cli.main import main

RESUME = "--resume_from_checkpoint"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="module")
def unbroken(tiny_model, rows, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    assert main(command(tiny_model, rows, output, *FULL)) == 0
    return output


@pytest.fixture
def stopped(unbroken, tmp_path):
    """The folder of a run that was killed after its last step, before it could save that."""
    shutil.rmtree(shutil.copytree(unbroken, tmp_path / "run") / "checkpoint-5")
    return tmp_path / "run"


@pytest.mark.parametrize(
    "flags",
    [[*FULL, "--vit_lr", "1e-4", "--torch_dtype", "bfloat16", "--optimizer", "muon"], LORA, []],
    ids=["full-bf16-muon", "lora-on-all", "frozen-tower"],
)
def test_a_resumed_run_equals_the_unbroken_one_bit_for_bit(family_model, rows, tmp_path, flags):
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(command(family_model, rows, first, *flags)) == 0
    assert main(command(family_model, rows, second, *flags, RESUME, first / "checkpoint-2")) == 0
    assert_same_run(second, first)


def test_a_resume_crosses_ranks_and_stages(tiny_model, rows, tmp_path):
    def leg(name, ranks, *flags):
        """Six samples a step, so two steps an epoch."""
        flags = [*FULL, "--gradient_accumulation_steps", 6 // ranks, "--max_steps", 7, *flags]
        run_on(ranks, command(tiny_model, rows, tmp_path / name, *flags))

    own = {"stage": 3, "overlap_comm": True, "sub_group_size": 5000, "stage3_param_persistence_threshold": 1000}
    (tmp_path / "zero.json").write_text(json.dumps({"zero_optimization": own}))
    leg("unbroken", 1)
    leg("run", 2, "--deepspeed", "zero2_offload", "--max_epochs", 2, RESUME, tmp_path / "unbroken/checkpoint-2")
    leg("run", 3, "--deepspeed", tmp_path / "zero.json", "--max_epochs", 3, RESUME, "latest")  # uneven shares
    leg("run", 1, RESUME, "latest")
    manifests = [json.loads((tmp_path / f"run/checkpoint-{step}/manifest.json").read_text()) for step in (4, 6, 7)]
    assert [(manifest["ranks"], manifest["zero_stage"]) for manifest in manifests] == [(2, 2), (3, 3), (1, 1)]
    for ours, theirs in zip(steps_of(tmp_path / "run"), steps_of(tmp_path / "unbroken"), strict=True):
        assert ours[1:] == pytest.approx(theirs[1:], rel=1e-4)
    ours, theirs = (weights_of(tmp_path / name / "checkpoint-7") for name in ("run", "unbroken"))
    for name, start in weights_of(tmp_path / "unbroken/checkpoint-2").items():
        if start.ndim > 1:  # part of a key's bias has no gradient but rounding, which Adam magnifies
            assert (ours[name] - theirs[name]).norm() < 2e-3 * (theirs[name] - start).norm(), name


def test_latest_starts_afresh_then_continues_in_the_same_version_folder(tiny_model, rows, unbroken, tmp_path):
    requeued = command(tiny_model, rows, tmp_path, *FULL, "--add_version", "true", RESUME, "latest")
    assert main(requeued) == 0
    (run,) = tmp_path.glob("v0-*")
    shutil.rmtree(run / "checkpoint-5")
    for _ in range(2):  # the second time, nothing is left to do
        assert main(requeued) == 0
        assert list(tmp_path.glob("v*")) == [run]
        assert_same_run(run, unbroken)
    manifests = [json.loads((run / f"checkpoint-{step}/manifest.json").read_text()) for step in (4, 5)]
    assert manifests[1]["parent"] == str(run / "checkpoint-4")
    assert manifests[0]["run_id"] == manifests[1]["run_id"] is not None


def test_latest_passes_over_a_damaged_checkpoint_and_keeps_it(tiny_model, rows, unbroken, stopped, capsys):
    state = next((stopped / "checkpoint-4/optimizer").glob("exp_avg-*"))
    content = bytearray(state.read_bytes())
    content[-1] ^= 1
    state.write_bytes(content)
    assert main(command(tiny_model, rows, stopped, *FULL, RESUME, stopped / "checkpoint-4")) == 2
    assert f"optimizer/{state.name} has changed" in capsys.readouterr().err
    assert main(command(tiny_model, rows, stopped, *FULL, RESUME, "latest")) == 0
    assert "Passing over checkpoint-4" in capsys.readouterr().err
    assert_same_run(stopped, unbroken)
    assert (stopped / "set-aside-1/checkpoint-4/optimizer" / state.name).read_bytes() == content


def test_latest_does_not_start_afresh_over_damaged_checkpoints(tiny_model, rows, stopped, capsys):
    for weights in stopped.glob("checkpoint-*/model.safetensors"):
        weights.write_bytes(weights.read_bytes()[:-4])
    assert main(command(tiny_model, rows, stopped, *FULL, RESUME, "latest")) == 2
    assert "every checkpoint under" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--learning_rate", "0.002"], "--learning_rate: 0.001 then, 0.002 now"),
        (["--gradient_accumulation_steps", "2"], "samples a step: 4 then, 2 now"),
        (["--system", "Be brief."], "--system: null then, 'Be brief.' now"),
        (["--max_pixels", "3136"], "--max_pixels: "),
        (["--torch_dtype", "bfloat16"], "--torch_dtype: 'float32' then, 'bfloat16' now"),
    ],
)
def test_a_changed_option_is_refused_and_the_folder_stays_as_it_was(tiny_model, rows, stopped, capsys, flags, shown):
    def contents():
        return {path: path.read_bytes() for path in stopped.rglob("*.json*")}

    before = contents()
    assert main(command(tiny_model, rows, stopped, *FULL, RESUME, "latest", *flags)) == 2
    assert shown in capsys.readouterr().err
    assert contents() == before


def test_data_and_base_may_move_but_not_change(tiny_model, tiny_models, rows, unbroken, stopped, tmp_path, capsys):
    assert main(command(tiny_model, write_rows(tmp_path / "fewer", 9), stopped, *FULL, RESUME, "latest")) == 2
    assert "the training data: 10 samples" in capsys.readouterr().err
    assert main(command(tiny_models(seed=1), rows, stopped, *FULL, RESUME, "latest")) == 2
    assert "the weights to start from" in capsys.readouterr().err
    moved = shutil.copytree(tiny_model, tmp_path / "model"), write_rows(tmp_path / "moved")
    assert main(command(*moved, stopped, *FULL, RESUME, "latest", "--save_steps", 1)) == 0
    assert_same_run(stopped, unbroken)


def test_without_an_optimizer_only_the_model_resumes(tiny_model, rows, unbroken, tmp_path, capsys):
    assert main(command(tiny_model, rows, tmp_path / "first", *FULL, "--save_only_model", "true")) == 0
    source = tmp_path / "first/checkpoint-2"
    assert not (source / "optimizer").exists()
    resume = command(tiny_model, rows, tmp_path / "second", *FULL, RESUME, source)
    assert main(resume) == 2
    assert "--resume_only_model true" in capsys.readouterr().err
    assert main([*resume, "--resume_only_model", "true"]) == 0
    ours, theirs = steps_of(tmp_path / "second"), steps_of(unbroken)
    assert ours[:3] == theirs[:3] and ours[3][1] != theirs[3][1]

    again = ["--resume_only_model", "true", "--ignore_data_skip", "true", "--max_steps", 2]
    assert main(command(tiny_model, rows, tmp_path / "third", *FULL, RESUME, source, *again)) == 0
    assert main(command(source, rows, tmp_path / "fourth", *FULL, "--max_steps", 2)) == 0
    assert_same_run(tmp_path / "third", tmp_path / "fourth", step=2)


def test_training_goes_on_from_an_adapter(tiny_model, rows, tmp_path):
    assert main(command(tiny_model, rows, tmp_path / "first", *LORA, "--max_steps", 2)) == 0
    adapter = tmp_path / "first/checkpoint-2"
    flags = ["--adapters", adapter, "--max_steps", 1, "--learning_rate", 0]
    assert main(command(tiny_model, rows, tmp_path / "second", *flags)) == 0
    torch.testing.assert_close(weights_of(tmp_path / "second/checkpoint-1"), weights_of(adapter), rtol=0, atol=0)


def test_a_folder_that_is_no_checkpoint_is_named(tiny_model, rows, tmp_path, capsys):
    assert main(command(tiny_model, rows, tmp_path, RESUME, tmp_path / "absent")) == 2
    assert "absent does not exist" in capsys.readouterr().err
    assert main(command(tiny_model, rows, tmp_path, RESUME, tiny_model)) == 2
    assert "name it as --model" in capsys.readouterr().err
    assert checkpoint_names(tmp_path) == []
