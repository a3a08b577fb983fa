import math
import random

import pytest

from vlsft.gui.actions import Action, Button, Direction, Kind, Target
from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Box, Point, Size
from vlsft.gui.resize import AreaLimits
from vlsft.gui.scoring import PROTOCOLS, judge, undo_rounding
from vlsft.gui.scoring.frame_fit import Tap, fit_frame
from vlsft.gui.scoring.verdict import Judged

PHONE = Size(1080, 2400)
ENTER = Action(Kind.KEY, keys=("Enter",))


def click(x, y):
    return Action(Kind.CLICK, Point(x, y))


def typed(text, point=None):
    return Action(Kind.TYPE, point, text=text)


def scroll(direction):
    return Action(Kind.SCROLL, direction=Direction(direction))


def verdict(protocol, reply, truth, **target):
    reply, truth = (value if isinstance(value, tuple) else (value,) for value in (reply, truth))
    return judge(PROTOCOLS[protocol], reply, Target(truth, PHONE, **target))


def cause(*args, **target):
    return verdict(*args, **target).cause


def test_strict_uses_the_smallest_box_that_holds_the_true_point():
    boxes = (Box(0, 0, 1080, 2000), Box(400, 400, 600, 500), Box(0, 0, 10, 10))
    assert cause("strict", click(600, 400), click(500, 450), boxes=boxes) == "correct"
    assert cause("strict", click(601, 450), click(500, 450), boxes=boxes) == "missed_target"
    assert cause("strict", click(5, 5), click(500, 450), boxes=boxes) == "missed_target"


def test_strict_allows_a_circle_of_two_percent_of_the_diagonal_without_a_box():
    causes = [
        cause("strict", click(500 + x, 900 + y), click(500, 900)) for x, y in [(52, 0), (0, 52), (53, 0), (0, 53)]
    ]
    assert causes == ["correct", "correct", "missed_target", "missed_target"]


@pytest.mark.parametrize(
    ("reply", "truth", "expected"),
    [
        (typed(" Cheap  FLIGHTS"), typed("cheap flights"), "correct"),
        (typed(""), typed("cheap flights"), "wrong_text"),
        (typed("cheap"), typed("cheap flights"), "wrong_text"),
        (typed("cats\n"), (typed("cats"), ENTER), "correct"),
        (typed("cats"), (typed("cats"), ENTER), "wrong_text"),
        (typed("cats"), typed("cats", Point(5, 5)), "missed_target"),
        (ENTER, Action(Kind.SYSTEM_BUTTON, button=Button.ENTER), "correct"),
        (ENTER, Action(Kind.SYSTEM_BUTTON, button=Button.BACK), "wrong_type"),
        (Action(Kind.KEY, keys=("ctrl", "v")), Action(Kind.KEY, keys=("ctrl", "c")), "wrong_text"),
        (scroll("up"), scroll("down"), "wrong_direction"),
        (Action(Kind.DRAG, Point(500, 1800), Point(500, 600)), scroll("up"), "correct"),
        (Action(Kind.DRAG, Point(9, 9), Point(900, 9)), Action(Kind.DRAG, Point(9, 9), Point(9, 900)), "missed_target"),
        (Action(Kind.IMPOSSIBLE), Action(Kind.FINISHED), "wrong_type"),
        (Action(Kind.FINISHED, text="All done"), Action(Kind.FINISHED), "correct"),
        ((click(5, 5), click(900, 900)), click(5, 5), "wrong_type"),
    ],
)
def test_strict_causes(reply, truth, expected):
    assert cause("strict", reply, truth) == expected


def test_grounding_is_judged_apart_from_the_type():
    long_press = verdict("strict", Action(Kind.LONG_PRESS, Point(5, 5)), click(5, 5))
    assert (long_press.type_right, long_press.grounded) == (False, True)
    assert verdict("strict", scroll("up"), click(5, 5)).grounded is False
    assert verdict("strict", click(5, 5), scroll("up")).grounded is None


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_action_is_never_right_and_an_alternative_is(protocol):
    other = Target((click(900, 2200),), PHONE, boxes=(Box(890, 2190, 910, 2210),))
    target = {"boxes": (Box(0, 0, 20, 20),)}
    assert not verdict(protocol, (), click(10, 10), **target).correct
    assert not verdict(protocol, click(900, 2200), click(10, 10), **target).correct
    assert verdict(protocol, click(900, 2200), click(10, 10), alternatives=(other,), **target).correct


@pytest.mark.parametrize("protocol", ["aitw", "gui_odyssey", "android_control"])
def test_the_published_distance_is_151_pixels_across_and_336_down(protocol):
    offsets = [(151, 0), (0, 335), (152, 0), (0, 337)]
    right = [verdict(protocol, click(500 + x, 900 + y), click(500, 900)).correct for x, y in offsets]
    assert right == [True, True, False, False]


def test_aitw_enlarges_boxes_and_shifts_them_in_at_the_edge():
    middle, edge = {"elements": (Box(400, 0, 600, 50),)}, {"elements": (Box(0, 0, 200, 50),)}
    assert verdict("aitw", click(739, 20), click(261, 20), **middle).correct
    assert not verdict("aitw", click(741, 20), click(261, 20), **middle).correct
    assert verdict("aitw", click(479, 20), click(5, 20), **edge).correct
    assert not verdict("aitw", click(481, 20), click(5, 20), **edge).correct


def test_aitw_passes_any_text_and_the_opposite_swipe():
    assert verdict("aitw", typed(""), typed("cats")).correct
    assert verdict("aitw", scroll("up"), scroll("down")).correct
    assert cause("aitw", scroll("left"), scroll("down")) == "wrong_direction"
    short_swipe = Action(Kind.SCROLL, Point(500, 900), Point(500, 990), Direction.DOWN)
    assert verdict("aitw", short_swipe, click(500, 900)).correct
    assert cause("aitw", short_swipe, scroll("down")) == "wrong_type"


def test_android_control_wants_the_node_and_the_exact_text():
    assert cause("android_control", click(130, 100), click(100, 100), elements=(Box(90, 90, 120, 120),)) != "correct"
    assert cause("android_control", typed("Cats"), typed("cats")) == "wrong_text"


def test_gui_odyssey_text_rule():
    right = [verdict("gui_odyssey", typed(text), typed("abcd")).correct for text in ("", "abxy", "axyz", "ABCD")]
    assert right == [True, True, False, False]
    assert verdict("gui_odyssey", typed("note: buy eggs and milk"), typed("note: call Sam")).correct


def test_mind2web_figures_pool_steps_and_average_episodes():
    field, truth = {"boxes": (Box(0, 0, 50, 50),)}, typed("New York", Point(25, 25))
    verdicts = [
        verdict("mind2web", (click(9, 9), typed("york - new")), truth, **field),
        verdict("mind2web", typed("york", Point(9, 9)), truth, **field),
        verdict("mind2web", click(90, 9), truth, **field),
    ]
    figures = PROTOCOLS["mind2web"].figures(
        [Judged(episode, {}, v) for episode, v in zip("abb", verdicts, strict=True)]
    )
    assert figures == pytest.approx(
        {
            "element_accuracy": 2 / 3,
            "operation_f1": 0.6,
            "step_success": 1 / 3,
            "macro_element_accuracy": 0.75,
            "macro_operation_f1": 0.7,
            "macro_step_success": 0.5,
        }
    )


def test_screenspot_reports_the_pooled_figure_and_the_mean_of_cells():
    box = {"boxes": (Box(0, 0, 9, 9),)}
    hit, miss = (verdict("screenspot", click(x, 9), click(4, 4), **box) for x in (9, 10))
    text, icon = ({"platform": "web", "ui_type": kind} for kind in ("text", "icon"))
    figures = PROTOCOLS["screenspot"].figures([Judged(0, text, hit)] * 3 + [Judged(0, icon, miss)])
    assert figures == {"pooled": 0.75, "mean_of_cells": 0.5, "cells": {"web / icon": 0, "web / text": 1}}


@pytest.mark.parametrize(
    ("reply", "truth", "score"),
    [
        (click(500 + 0.02 * 1080, 900), click(500, 900), 0.495),
        (click(500 + 0.05 * 1080, 900), click(500, 900), 0.014),
        (typed("ABCDx"), (typed("abcde"), ENTER), 1),
        (typed("abxyz"), typed("abcde"), 0.5),
        (scroll("up"), scroll("down"), 1),
        (Action(Kind.DRAG, Point(9, 9), Point(900, 9)), Action(Kind.DRAG, Point(9, 9), Point(9, 2000)), 0.5),
        (Action(Kind.KEY, keys=("C", "ctrl")), Action(Kind.KEY, keys=("ctrl", "c")), 1),
        (Action(Kind.IMPOSSIBLE), Action(Kind.FINISHED), 0),
    ],
)
def test_agentnetbench_scores(reply, truth, score):
    assert verdict("agentnetbench", reply, truth).scores["score"] == pytest.approx(score, abs=1e-3)


def test_a_label_that_rounding_moved_out_of_its_box_is_still_right():
    target, scale = Target((click(100, 1001),), PHONE, (Box(50, 1001, 150, 1100),)), scale_of("norm1000", PHONE)
    label, above = (Action(Kind.CLICK, scale.read(93, y)) for y in (417, 416))
    assert not judge(PROTOCOLS["strict"], [label], target).correct
    assert judge(PROTOCOLS["strict"], undo_rounding([label], target, scale), target).correct
    assert not judge(PROTOCOLS["strict"], undo_rounding([above], target, scale), target).correct


def taps_written(write, frame, resize=None, seed=0):
    rng, taps = random.Random(seed), []
    for _ in range(40):
        screen = rng.choice([PHONE, Size(1440, 3120), Size(1920, 1080)])
        truth = Point(rng.uniform(50, screen.width), rng.uniform(50, screen.height))
        scale = scale_of(frame, screen, resize)
        taps.append(Tap(scale.read(*write(truth, screen)), truth, Target((click(*truth),), screen), scale))
    return taps


RESIZE = AreaLimits(28, 3136, 200704)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("read_as", ["pixels", "norm1000", "resized"])
@pytest.mark.parametrize("written", ["pixels", "norm1000", "norm1", "resized"])
def test_misses_name_the_frame_that_fits(written, read_as, swapped):
    def write(point, screen):
        return scale_of(written, screen, RESIZE).write(point)[:: -1 if swapped else 1]

    fit = fit_frame(taps_written(write, read_as, RESIZE), read_as, RESIZE)
    if written == read_as and not swapped:
        assert fit is None
    else:
        assert (fit.frame, fit.swapped_axes, fit.hits_if_fitted) == (written.replace("resized", "model"), swapped, 40)
        assert ("swapped axes" in fit.message, "scale error" in fit.message) == (swapped, written != read_as)


def test_another_pixel_limit_is_estimated():
    other = AreaLimits(28, 3136, 1003520)
    fit = fit_frame(
        taps_written(lambda p, s: scale_of("resized", s, other).write(p), "resized", RESIZE), "resized", RESIZE
    )
    estimate = int(fit.message.split("about ")[1].split()[0].replace(",", ""))
    assert fit.frame is None and math.isclose(estimate, 1003520, rel_tol=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_guesses_fit_no_frame(seed):
    rng = random.Random(-seed - 1000)
    taps = taps_written(lambda point, screen: (rng.uniform(0, 1000), rng.uniform(0, 1000)), "norm1000", seed=seed)
    assert fit_frame(taps, "norm1000", RESIZE) is None
