"""A checkpoint of format version 1, which every later release must resume. Never make this fixture again.

It was saved at step 2 by two ranks under ZeRO-2. `unbroken.json` is that run's log and final norm weights.
"""

import json
from pathlib import Path

import pytest
import torch

from tests.support.checkpoints import command, steps_of, weights_of
from vlsft.cli.main import main

FIXTURE = Path(__file__).parents[1] / "fixtures/format_v1"


def test_a_version_1_checkpoint_verifies_and_resumes_to_the_recorded_losses(tmp_path):
    checkpoint = FIXTURE / "checkpoint-2"
    assert main(["verify", str(checkpoint)]) == 0
    flags = ["--tuner_type", "full", "--resume_from_checkpoint", checkpoint]
    assert main(command(FIXTURE / "base", FIXTURE / "data/rows.jsonl", tmp_path, *flags)) == 0
    unbroken = json.loads((FIXTURE / "unbroken.json").read_text())
    for ours, recorded in zip(steps_of(tmp_path)[2:], unbroken["steps"][2:], strict=True):
        assert ours[1:] == pytest.approx(recorded[1:], rel=1e-4)
    norm = weights_of(tmp_path / "checkpoint-5")["model.norm.weight"]
    torch.testing.assert_close(norm, torch.tensor(unbroken["norm"]), atol=1e-6, rtol=0)
