"""A few steps of scripts/recipe_smolvlm.sh, on the pretrained weights."""

import json

import pytest
from PIL import Image

from tests.support.evaluation import read_lines
from tests.support.shell import run_bash
from vlsft.encoding.spec import read_spec
from vlsft.errors import VlsftError

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_a_few_steps_lower_the_held_out_loss_and_the_control_is_blank(clone):
    try:
        read_spec(MODEL)
    except VlsftError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    command = "scripts/recipe_smolvlm.sh --max_steps 4 --report_to none"
    assert run_bash(command, clone, SCREENS=1, HELD_OUT_SCREENS=1) == 0

    output, names = clone / "output/smolvlm", ("before", "after", "blank")
    before, after, blank = (json.loads((output / name / "summary.json").read_text())["eval_loss"] for name in names)
    assert after < 0.8 * before
    assert blank != after
    answers = [[line["answer"] for line in read_lines(output / name / "predictions.jsonl")] for name in names]
    assert answers[0] == answers[1] == answers[2] and len(set(answers[0])) == 6
    assert len(Image.open(output / "blank-screens/held_out/1.png").getcolors()) == 1
