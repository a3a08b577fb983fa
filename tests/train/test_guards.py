import json
import math
import random

import pytest

from tests.support.runlogs import options, real_lines, record
from vlsft.train.guards import Guards

SPIKE = {"stop_spike_size": 3, "stop_spike_steps": 24}
PLATEAU = {"stop_plateau_change": 0.003}
CURVE = {"stop_expected_loss": (2.6, -0.6, 0.4)}


def first_stop(settings, losses, resume_each_step=False):
    chosen = options(**settings)
    guards = Guards(chosen, None)
    for step, loss in enumerate(losses, 1):
        if reason := guards.after_step(record(step, loss)):
            return step, reason
        if resume_each_step:
            guards = Guards(chosen, json.loads(json.dumps(guards.state(), allow_nan=False)))
    return None, ""


def test_guards_are_off_unless_asked_for():
    assert first_stop({}, [1.0] * 300 + [100.0] * 300) == (None, "")
    guards = Guards(options(), None)
    assert not any(guards.after_evaluation(False) for _ in range(50))


def test_all_stay_quiet_on_a_real_healthy_run(shared):
    losses = [line["loss"] for line in real_lines(shared)[:300]]
    assert first_stop(SPIKE | PLATEAU | CURVE, losses) == (None, "")
    assert first_stop(SPIKE | {"stop_spike_steps": 1}, losses) == (None, "")


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize(
    ("settings", "losses", "step", "flag"),
    [
        (SPIKE, [1.0] * 10 + [4.0] * 23 + [1.0] + [4.0] * 10 + [math.nan] + [4.0] * 30, 59, "--stop_spike_size"),
        (SPIKE | {"stop_spike_steps": 100}, [1.0] * 40 + [4.0] * 100, 140, "--stop_spike_size"),
        (PLATEAU | {"stop_plateau_steps": 100}, [1 - step * 1e-5 for step in range(300)], 164, "--stop_plateau_change"),
        (CURVE, [0.4] * 50 + [0.7] * 4 + [0.4] + [0.7] * 9, 60, "--stop_expected_loss"),
    ],
)
def test_each_fires_at_its_step_resumed_or_not(settings, losses, step, flag, resumed):
    stopped, reason = first_stop(settings, losses, resumed)
    assert stopped == step
    assert flag in reason


def test_slow_gains_under_noise_are_no_plateau_but_noise_alone_is():
    for seed in range(5):
        draw = random.Random(seed)
        noise = [draw.gauss(1, 0.05) for _ in range(1000)]
        assert first_stop(PLATEAU, [factor * 0.9995**step for step, factor in enumerate(noise)])[0] is None
        assert first_stop(PLATEAU, noise)[0] is not None


def test_a_gain_restarts_the_count_of_idle_evaluations():
    chosen = options(early_stop_interval=2)
    guards = Guards(chosen, None)
    assert not any(guards.after_evaluation(improved) for improved in (True, False, True, False))
    assert "--early_stop_interval 2" in Guards(chosen, guards.state()).after_evaluation(False)
