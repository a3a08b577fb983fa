import random

import pytest

from tests.support.checkpoints import FULL, LORA, assert_same_run, checkpoint_names, command, run_on, write_rows
from tests.support.kills import run_with_kills


@pytest.mark.parametrize(("tuning", "preset"), [(FULL, "zero2"), (LORA, "zero3")], ids=["full-zero2", "lora-zero3"])
def test_a_run_that_is_killed_again_and_again_equals_the_unbroken_one(tiny_model, tmp_path, tuning, preset):
    rows, flags = write_rows(tmp_path), [*tuning, "--deepspeed", preset, "--max_steps", 6, "--save_total_limit", 1]
    run_on(2, command(tiny_model, rows, tmp_path / "unbroken", *flags, ranks=2))
    run = tmp_path / "killed"
    kills = run_with_kills(command(tiny_model, rows, run, *flags, ranks=2), run, 2, 2, random.Random(0))
    assert kills.total >= 1
    assert_same_run(run, tmp_path / "unbroken", step=6)
    assert checkpoint_names(run) == ["checkpoint-6"]
