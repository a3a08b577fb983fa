"""`swift_sft_defaults.json` lists the fields of ms-swift 4.6.0's `SftArguments` (Apache-2.0), with their defaults."""

import json
from pathlib import Path

import pytest

from tests.support.swift_commands import COMMANDS
from vlsft.errors import UserError
from vlsft.options.foreign import Unsupported, spelling
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions

DEFAULTS = json.loads(Path(__file__).with_name("swift_sft_defaults.json").read_text())
REQUIRED = ["--model", "m", "--dataset", "d.json"]


def test_every_flag_of_ms_swift_is_accounted_for():
    assert DEFAULTS.keys() - SftOptions.model_fields.keys() == {*SftOptions.foreign_flags, "model_kwargs"}


def test_every_flag_is_accepted_at_its_default_and_only_these_defaults_differ():
    typed = {name: value for name, value in DEFAULTS.items() if value not in (None, [], "")}
    argv = [word for name, value in typed.items() for word in (f"--{name}", *spelling(value).split())]
    theirs, ours = dict(parse_options(SftOptions, REQUIRED + argv)), dict(parse_options(SftOptions, REQUIRED))
    assert {name for name in ours if ours[name] != theirs[name]} - {"report_to"} == {
        "split_dataset_ratio",
        "logging_steps",
        "ddp_timeout",
        "dataset_num_proc",
        "max_new_tokens",
        "per_device_eval_batch_size",
    }


def test_an_unsupported_flag_is_refused_at_any_other_value():
    for name, fate in SftOptions.foreign_flags.items():
        if isinstance(fate, Unsupported):
            default = DEFAULTS[name]
            with pytest.raises(UserError, match=f"--{name} is not supported"):
                fate.apply(f"--{name}", spelling(not default) if isinstance(default, bool) else "77")


@pytest.mark.parametrize(
    ("name", "tuner", "rate", "samples", "pixels", "zero"),
    [
        ("small", "full", 1e-5, 24, 200704, "zero2"),
        ("large", "full", 1e-5, 64, 1048576, "zero2"),
        ("native", "full", 1e-5, 32, 2592000, "zero3"),
        ("full", "full", 1e-6, 256, 1003520, "zero3"),
        ("lora", "lora", 5e-5, 256, 1003520, "zero2"),
        ("streaming", "full", 1e-5, 8, 1003520, None),
    ],
)
def test_real_launch_commands_parse(monkeypatch, name, tuner, rate, samples, pixels, zero):
    variables, argv = COMMANDS[name]
    monkeypatch.setenv("MAX_PIXELS", variables["MAX_PIXELS"])
    options = parse_options(SftOptions, [*argv, "--dataset", "d.json"])
    assert (options.tuner_type, options.learning_rate, options.deepspeed) == (tuner, rate, zero)
    assert (options.samples_per_step(int(variables["NPROC_PER_NODE"])), options.max_pixels) == (samples, pixels)
    assert (options.split_dataset_ratio, options.add_version) == (0.01, False)
    assert "<image> is the screen.\nExplain" in options.system
