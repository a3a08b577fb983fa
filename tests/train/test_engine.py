"""The engine against plain PyTorch, with the stock forward pass on both sides."""

import math
import os

import pytest
import torch
from torch import nn
from transformers import AutoModelForImageTextToText, Trainer

from tests.support.checkpoints import whole_weights
from tests.support.ranks import run_ranks
from vlsft.encoding.spec import read_spec
from vlsft.model.ranks import join_ranks
from vlsft.options.sft import SftOptions
from vlsft.train.checkpoint.probe import probe_inputs
from vlsft.train.engine import start_engine

STEPS = [(1.0, [0, 1, 2, 3]), (0.5, [4, 5])]  # the schedule's factor, and the rows
EVERYTHING = {"tuner_type": "full", "freeze_vit": False, "freeze_aligner": False}
RATES = {"learning_rate": 1e-2, "vit_lr": 1e-3, "aligner_lr": 3e-3, "adam_epsilon": 1e-3, "max_grad_norm": 0.5}
PRESETS = ["zero0", "zero2", "zero2_offload", "zero3", "zero3_offload"]


class RowLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs, row):
        logits = self.model(**inputs, use_cache=False).logits[0, -3:].float()
        return nn.functional.cross_entropy(logits, torch.tensor([row, 7, 3 * row]))


def options_for(model, **flags):
    return SftOptions(model=str(model), dataset=["unused"], **flags)


def train(model, flags, bad_steps=()):
    """Norms, and the whole weights. `bad_steps` come first, each as (a loss factor on the last rank, skip)."""
    ranks = join_ranks()
    engine = start_engine(read_spec(str(model)), options_for(model, **flags), ranks, RowLoss)
    inputs, outcomes = probe_inputs(model), []
    for factor, skip in bad_steps:
        engine.backward(engine(inputs, 9) * (factor if ranks.rank == ranks.size - 1 else 1))
        outcomes.append(engine.step(1.0, skip))
    for factor, rows in STEPS:
        for row in rows[ranks.rank :: ranks.size]:
            engine.backward(engine(inputs, row) * ranks.size / len(rows))
        outcomes.append(engine.step(factor))
    return outcomes, whole_weights(engine)


def train_each(model, all_flags):
    os.environ["PATH"] = ""  # no compiler is within reach
    os.environ.pop("CUDA_HOME", None)
    return [train(model, flags) for flags in all_flags]


def train_plainly(folder):
    model = AutoModelForImageTextToText.from_pretrained(folder)
    decayed = Trainer.get_decay_parameter_names(None, model)
    groups = []
    for name, parameter in model.named_parameters():
        rate = RATES["aligner_lr" if "merger" in name else "vit_lr" if "visual" in name else "learning_rate"]
        groups.append({"params": [parameter], "lr": rate, "weight_decay": 0.1 * (name in decayed)})
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), eps=RATES["adam_epsilon"])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: STEPS[step % len(STEPS)][0])
    inputs, norms = probe_inputs(folder), []
    for _, rows in STEPS:
        model.zero_grad()
        for row in rows:
            (RowLoss(model)(inputs, row) / len(rows)).backward()
        norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), RATES["max_grad_norm"])))
        optimizer.step()
        schedule.step()
    return norms, dict(model.named_parameters())


def assert_same_updates(folder, weights, expected, tolerance):
    start = AutoModelForImageTextToText.from_pretrained(folder).state_dict()
    assert weights.keys() == expected.keys()
    for name, value in expected.items():
        assert (torch.tensor(weights[name]) - value).norm() <= tolerance * (value - start[name]).norm() + 1e-6, name


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_preset_equals_plain_adamw_with_a_rate_for_each_part(tiny_models, ranks):
    model = tiny_models(tied=True)
    norms, expected = train_plainly(model)
    assert min(norms) > RATES["max_grad_norm"]
    all_flags = [{**EVERYTHING, **RATES, "deepspeed": preset} for preset in PRESETS]
    for outcomes, weights in run_ranks(train_each, ranks, model, all_flags)[-1]:
        assert [norm for norm, _ in outcomes] == pytest.approx(norms, rel=1e-4)
        assert_same_updates(model, weights, expected, 2e-3)


def train_clean_and_troubled(model, all_flags):
    return [(train(model, flags), train(model, flags, [(math.nan, False), (1.0, True)])) for flags in all_flags]


def test_skipped_and_non_finite_steps_leave_no_trace(tiny_model):
    setups = [("float32", "zero1"), *(("bfloat16", preset) for preset in PRESETS[:4])]
    all_flags = [{"tuner_type": "full", "torch_dtype": dtype, "deepspeed": preset} for dtype, preset in setups]
    for clean, (outcomes, weights) in run_ranks(train_clean_and_troubled, 2, tiny_model, all_flags)[0]:
        assert outcomes[0] == (math.inf, False)
        assert math.isfinite(outcomes[1][0]) and not outcomes[1][1]
        assert outcomes[2:] == clean[0]
        torch.testing.assert_close(weights, clean[1], rtol=0, atol=0)


@pytest.mark.parametrize("preset", ["zero1", "zero2"])
def test_bf16_keeps_fp32_masters_and_sums_and_starts_quietly(tiny_model, capfd, preset):
    options = options_for(tiny_model, tuner_type="full", torch_dtype="bfloat16", learning_rate=1e-6, deepspeed=preset)
    capfd.readouterr()
    engine = start_engine(read_spec(str(tiny_model)), options, join_ranks(), RowLoss)
    assert capfd.readouterr() == ("", "")
    head = next(shard for shard in engine.shards if shard.parameter is engine.model.lm_head.weight)
    before, inputs = head.of(head.partition).clone(), probe_inputs(tiny_model)
    engine.backward(engine(inputs, 0))
    large, _ = engine.step(0.0)
    engine.backward(engine(inputs, 0))
    for _ in range(8):  # each is below half a bf16 step of the sum
        engine.backward(engine(inputs, 0) / 1024)
    assert engine.step(1.0)[0] == pytest.approx(large * (1 + 8 / 1024), rel=1e-4)
    assert (head.of(head.partition) != before).float().mean() > 0.9  # a change that bf16 could not hold


def test_a_rate_for_a_frozen_part_is_reported(tiny_model, capsys):
    start_engine(read_spec(str(tiny_model)), options_for(tiny_model, vit_lr=1e-6), join_ranks(), RowLoss)
    assert "--vit_lr 1e-06 has nothing to act on" in capsys.readouterr().err
