import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import get_scheduler

from vlsft.data.sample import Origin, Sample
from vlsft.options.sft import SftOptions
from vlsft.train.order import Order
from vlsft.train.schedule import Schedule


def options_of(**flags):
    return SftOptions(**{"model": "m", "dataset": ["d"], "tuner_type": "full"} | flags)


def order_of(groups, items_a_step, *, datasets=None, lengths=None, packing_length=None, **flags):
    datasets = datasets or ["d"] * len(groups)
    samples = [Sample(str(at), datasets[at], str(group), Origin("f", 1), ()) for at, group in enumerate(groups)]
    lengths = np.array(lengths or [10] * len(groups))
    options = options_of(**flags)
    return Order(samples, lengths, options, items_a_step=items_a_step, seed=1, packing_length=packing_length)


def steps_of(order, epoch=0):
    return [order.samples(epoch * order.steps_an_epoch + step + 1) for step in range(order.steps_an_epoch)]


@pytest.mark.parametrize("seed", range(30))
def test_each_epoch_holds_each_sample_once_in_full_steps(seed):
    chance = random.Random(seed)
    count, size = chance.randint(12, 90), chance.randint(1, 17)
    order = order_of([chance.randrange(12) for _ in range(count)], size, group_size=chance.choice([1, 3, 8]))
    for epoch in range(3):
        steps = steps_of(order, epoch)
        assert sorted(index for step in steps for index in step) == list(range(count))
        assert {len(step) for step in steps[:-1]} <= {size}
    assert order.epoch(2 * order.steps_an_epoch) == 2
    assert steps_of(order, 0) != steps_of(order, 1)


def test_groups_stay_in_one_step():
    steps = steps_of(order_of([index // 8 for index in range(160)], 16, group_size=8))
    assert {len({index // 8 for index in step}) for step in steps} == {2}


def test_without_shuffling_the_files_order_is_kept_and_the_short_step_may_go():
    order = order_of(range(7), 3, dataset_shuffle=False, train_dataloader_shuffle=False, dataloader_drop_last=True)
    assert steps_of(order) == [[0, 1, 2], [3, 4, 5]]


def test_packing_fills_a_step_by_tokens():
    lengths = random.Random(0).choices(range(50, 700), k=500)
    steps = steps_of(order_of(range(500), 1, lengths=lengths, packing_length=2048))
    filled = [sum(lengths[index] for index in step) for step in steps]
    assert sorted(index for step in steps for index in step) == list(range(500))
    assert max(filled) <= 2048
    assert np.mean(filled) > 0.95 * 2048


@pytest.mark.parametrize(("stopping", "counts"), [("first_exhausted", (60, 20)), ("all_exhausted", (300, 100))])
def test_interleaving_keeps_its_weights_in_every_step(stopping, counts):
    datasets = ["a"] * 300 + ["b"] * 20
    flags = {"dataset": ["a", "b"], "interleave_prob": [0.75, 0.25], "stopping_strategy": stopping}
    order = order_of(range(320), 8, datasets=datasets, **flags)
    assert all(Counter(datasets[index] for index in step) == {"a": 6, "b": 2} for step in steps_of(order))
    assert order.steps_an_epoch * 8 == sum(counts)
    assert len({index for epoch in range(5) for step in steps_of(order, epoch) for index in step}) == 320


def test_a_budget_and_a_warm_up_in_tokens():
    schedule = Schedule(options_of(max_tokens=1001, warmup_tokens=80), order_of(range(10), 4))
    assert (schedule.max_steps, schedule.warmup_steps) == (31, 2)


def test_max_epochs_ends_the_run_but_not_the_schedule():
    schedule = Schedule(options_of(max_steps=100, max_epochs=2), order_of(range(10), 4))
    assert (schedule.max_steps, schedule.last_step) == (100, 6)
    assert schedule.saves_at(6) and schedule.evaluates_at(6, stopping=False)


def test_the_rates_equal_those_of_a_real_ms_swift_log(shared):
    lines = map(json.loads, (shared / "data/logs/ms-swift-v3.logging.jsonl").read_text().splitlines())
    logged = [line["learning_rate"] for line in lines if "loss" in line]
    schedule = Schedule(options_of(num_train_epochs=1, warmup_ratio=0.05), order_of(range(38320), 128))
    assert [round(1e-5 * schedule.rate_factor(step), 8) for step in range(1, schedule.max_steps + 1)] == logged


@pytest.mark.parametrize("kind", ["cosine", "linear", "constant", "constant_with_warmup", "cosine_with_min_lr"])
def test_the_rates_equal_transformers(kind):
    floor = {"min_lr_rate": 0.1} if kind == "cosine_with_min_lr" else {}
    options = options_of(max_steps=20, warmup_steps=4, lr_scheduler_type=kind, lr_scheduler_kwargs=floor)
    theirs = get_scheduler(kind, torch.optim.SGD([torch.zeros(1)], lr=1), 4, 20, floor).lr_lambdas[0]
    ours = Schedule(options, order_of(range(10), 4))
    assert [ours.rate_factor(step) for step in range(21)] == pytest.approx([theirs(step) for step in range(21)])
