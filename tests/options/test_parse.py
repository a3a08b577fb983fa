import os
import shlex
from typing import ClassVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlsft.errors import UserError
from vlsft.options.base import Options, flag
from vlsft.options.environment import VARIABLES
from vlsft.options.parse import parse_options
from vlsft.options.sft import RESULT_OPTIONS, SftOptions
from vlsft.options.sft_parts import steps_in


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in VARIABLES.values()})
    monkeypatch.chdir(tmp_path)


def parse(line=""):
    return parse_options(SftOptions, shlex.split(f"--model org/base --dataset a.jsonl {line}"))


def parse_file(tmp_path, content, line="", name="run.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_options(SftOptions, [name, *shlex.split(line)])


BASE = "model: org/base\ndataset: a.jsonl\n"


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--lora-rank 4", "lora_rank", 4),
        ("--lora_rank=4", "lora_rank", 4),
        ("--lora_ran 4", "lora_rank", 4),
        ("--lora_rank 2 --lora_rank 4", "lora_rank", 4),
        ("--run-name=a-b", "run_name", "a-b"),
        ("--packing", "packing", True),
        ("--packing Y", "packing", True),
        ("--add_version False", "add_version", False),
        ("--no_freeze_vit", "freeze_vit", False),
        ("--train_type full", "learning_rate", 1e-5),
        ("--tuner_type lora", "learning_rate", 1e-4),
        ("--target_modules q_proj v_proj", "target_modules", ["q_proj", "v_proj"]),
        ("--dataset b.jsonl c.jsonl", "dataset", ["a.jsonl", "b.jsonl", "c.jsonl"]),
        ("--report_to wandb --report_to none", "report_to", []),
        ("--attn_impl flash_attention_2", "attn_impl", "flash_attn"),
        ("--bf16 true", "torch_dtype", "bfloat16"),
        ("--torch_dtype float32", "torch_dtype", "float32"),
        ("--max_steps -1", "max_steps", -1),
        ("--max_tokens 2e9", "max_tokens", 2_000_000_000),
        ("--warmup_steps 0.05", "warmup_ratio", 0.05),
        ("--save_steps 7", "eval_steps", 7),
        ("--save_strategy epoch", "eval_strategy", "epoch"),
        ("--save_strategy no", "split_dataset_ratio", 0),
        ("", "split_dataset_ratio", 0.01),
        ("", "output_dir", "output/base"),
        ("--metric_for_best_model step_acc", "greater_is_better", True),
        ("--metric_for_best_model eval_loss", "greater_is_better", False),
        ("--max_shard_size 2GB", "max_shard_size", 2 * 10**9),
        ("--recompute_layers 3", "recompute_layers", 3),
        ("--profile_steps 16 80", "profile_steps", (16, 80)),
        ("--profile_steps 16:80", "profile_steps", (16, 80)),
        ("--stop_expected_loss 39 -0.36 6", "stop_expected_loss", (39, -0.36, 6)),
        ("--stop_expected_loss 39,-0.36,6", "stop_expected_loss", (39, -0.36, 6)),
        ("""--columns '{"q": "query"}'""", "columns", {"q": "query"}),
        ("""--deepspeed '{"zero_optimization": {"stage": 2}}'""", "deepspeed", {"zero_optimization": {"stage": 2}}),
        ("""--lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs '{"min_lr": 5e-5}'""", "min_lr_ratio", 0.5),
        ("""--model_kwargs '{"max_pixels": 200704}'""", "max_pixels", 200704),
        (r"--system 'One.\nTwo\t<image>'", "system", "One.\nTwo\\t<image>"),
        ("--system '--- rules-of-play ---'", "system", "--- rules-of-play ---"),
        ("--system ''", "system", ""),
    ],
)
def test_spellings(line, name, value):
    assert getattr(parse(line), name) == value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--lerning_rate 1", "--lerning_rate is not an option. The nearest is --learning_rate"),
        ("--lora 1", "ambiguous option"),
        ("--lora_rank", "--lora_rank: expected one argument"),
        ("--lora_rank many", "--lora_rank 'many': it should be a valid integer"),
        ("--learning_rate nan", "finite"),
        ("--packing maybe", "--packing 'maybe'"),
        ("--system Be brief", "'brief' belongs to no flag"),
        ("--system prompts/agent.md", "no such file"),
        ("--system 'my prompt.txt'", "no such file"),
        ("--tuner_type adalora", "'lora' or 'full'"),
        ("--deepspeed zero4", "the presets are zero0"),
        ("--deepspeed '{broken'", "not valid JSON"),
        ("--warmup_ratio 0.1 --warmup_steps 5", "both set the warm-up"),
        ("--max_steps 0", "would train nothing"),
        ("--save_steps 2.5", "whole number of steps"),
        ("--torch_dtype float16", "use bfloat16 or float32"),
        ("--interleave_prob 0.5 0.5", "2 weights for 1 datasets"),
        ("--target_regex '('", "not a regular expression"),
        ("--profile_steps 9 3", "first step and then the last"),
        ("--min_pixels 9000 --max_pixels 4000", "above --max_pixels"),
        ("--early_stop_interval 2 --eval_strategy no", "needs evaluations"),
        ("--lr_scheduler_type cosine_with_min_lr", "needs a floor"),
        ("""--lr_scheduler_kwargs '{"num_cycles": 2}'""", "num_cycles is not supported"),
        ("""--model_kwargs '{"fps": 2}'""", "fps is not supported"),
        ("--truncation_strategy right", "a row is never cut"),
        ("--fp16", "--fp16 is not supported"),
        ("--neftune_noise_alpha 5", "is not supported"),
        ("--config absent.yaml", "absent.yaml: the config file cannot be read"),
    ],
)
def test_a_bad_option_is_one_line_that_names_it(line, words):
    with pytest.raises(UserError) as failure:
        parse(line)
    assert words in str(failure.value)
    assert "\n" not in str(failure.value)


def test_a_speed_flag_gets_one_line_and_changes_nothing(capsys):
    assert parse("--use_liger_kernel true --fp16 false --optim adamw_torch") == parse()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("--use_liger_kernel has no effect")


@pytest.mark.parametrize("name", ["prompt.txt", "prompt.md", "prompt"])
def test_a_system_file_is_read_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes("\ufeffTap é.\r\nWrite \\n.".encode())
    assert parse(f"--system {name}").system == "Tap é.\nWrite \\n."


def test_the_environment_sets_pixel_limits_and_the_lower_limit_wins(capsys):
    os.environ.update(MAX_PIXELS="200704", MIN_PIXELS="3136", ROOT_IMAGE_DIR="shots")
    options = parse("--max_pixels 200704")
    assert (options.pixel_limits(784), options.image_root, capsys.readouterr().err) == ((3136, 200704), "shots", "")
    assert parse("--max_pixels 1003520").max_pixels == 200704
    assert parse("--max_pixels 50176").max_pixels == 50176
    assert "the lower one applies" in capsys.readouterr().err
    os.environ["IMAGE_MAX_TOKEN_NUM"] = "100"
    assert parse().pixel_limits(1024) == (3136, 102400)
    os.environ["MAX_PIXELS"] = "lots"
    with pytest.raises(UserError, match="MAX_PIXELS 'lots'"):
        parse()


@pytest.mark.parametrize(
    ("line", "ranks", "samples"),
    [("", 1, 16), ("", 3, 18), ("--per_device_train_batch_size 8 --gradient_accumulation_steps 2", 8, 128)],
)
def test_samples_per_step(line, ranks, samples):
    assert parse(line).samples_per_step(ranks) == samples


def test_an_interval_below_one_is_a_share_of_the_run():
    assert [steps_in(parse(f"--save_steps {value}").save_steps, 301) for value in (0.1, 1, 50)] == [31, 1, 50]


def test_result_options_hold_what_changes_the_weights_and_not_what_changes_speed():
    assert {"learning_rate", "lora_rank", "group_size", "data_seed", "packing"} <= set(RESULT_OPTIONS)
    assert not {"deepspeed", "max_pack_tokens", "save_steps", "gradient_accumulation_steps"} & set(RESULT_OPTIONS)


def test_yaml_values_mean_what_the_flags_mean(tmp_path):
    content = BASE + "lr: 1e-5\nsave_strategy: no\nrun_name: 007\nmax-length:\ntrain_type: full\nfp16: false\n"
    content += "deepspeed:\n  zero_optimization: {stage: 2, reduce_bucket_size: 2e8}\ntarget_modules: [q_proj, up]\n"
    options = parse_file(tmp_path, content)
    assert (options.learning_rate, options.save_strategy, options.run_name) == (1e-5, "no", "007")
    assert (options.max_length, options.tuner_type, options.target_modules) == (None, "full", ["q_proj", "up"])
    assert options.deepspeed == {"zero_optimization": {"stage": 2, "reduce_bucket_size": 2e8}}


def test_flags_override_the_file(tmp_path):
    options = parse_file(tmp_path, BASE + "lr: 1\nseed: 3\n", "--learning_rate 2 --dataset b.jsonl")
    assert (options.learning_rate, options.seed, options.dataset) == (2, 3, ["b.jsonl"])
    assert parse("--seed 5 --config run.yaml").seed == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("run.yaml", BASE + "system: é\n"), ("run.json", '{\n\t"model": "m", "dataset": ["a"], "system": "é"}')],
)
def test_a_config_saved_on_windows(tmp_path, encoding, name, text):
    assert parse_file(tmp_path, text.replace("\n", "\r\n").encode(encoding), name=name).system == "é"


def test_env_map_sets_only_unset_variables(tmp_path, capsys):
    os.environ["MIN_PIXELS"] = "784"
    options = parse_file(tmp_path, BASE + "ENV:\n  MAX_PIXELS: 50176\n  MIN_PIXELS: 3136\n")
    assert (options.min_pixels, options.max_pixels) == (784, 50176)
    assert "MIN_PIXELS is already set" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "run.yaml",
            BASE + "\nwarmup_ration: 1\n",
            "line 4: warmup_ration is not an option. The nearest is warmup_ratio",
        ),
        ("run.json", '{"columns": {"sed": "a"},\n"sed": 1}', "line 2: sed is not an option. The nearest is seed"),
        ("run.yaml", BASE + "seed: x\n", "run.yaml, line 3: seed 'x'"),
        ("run.yaml", BASE + "seed: 1\nseed: 2\n", "line 4: seed is given twice"),
        ("run.json", '{"seed": 1,\n"seed": 2}', "line 2: seed is given twice"),
        ("run.yaml", BASE + "lr: 1\nlearning_rate: 2\n", "sets learning_rate again"),
        ("run.yaml", BASE + "\tseed: 1\n", "line 3: not valid YAML"),
        ("run.yaml", "columns: !!python/name:os.getcwd {}\n", "not valid YAML"),
        ("run.yaml", "dataset: &a [x]\nval_dataset: [*a, *a]\n", "an alias may repeat one value only"),
        ("run.yaml", "dataset: " + "[" * 600, "nested too deeply"),
        ("run.yaml", "#" * (2**20 + 1), "1 MiB"),
        ("run.yaml", b"system: \xff\n", "run.yaml"),
        ("run.yaml", "", "--model is required"),
        ("run.json", '[{"messages": []}]', "a data file goes after --dataset"),
        ("args.json", '{"swift_version": "4.6.0"}', "ms-swift's record of a run"),
        ("run.json", '{"seed": 1,}', "line 1 column"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_names_its_line_and_cause(tmp_path, name, content, words):
    with pytest.raises(UserError) as failure:
        parse_file(tmp_path, content, name=name)
    assert words in str(failure.value)


def test_args_json_reruns_and_holds_no_secret(tmp_path):
    (tmp_path / "prompt.txt").write_text("Write \\n as in notes.txt")
    first = parse(
        "--hub_token hf_secret --system prompt.txt --profile_steps 2 3 --report_to none --bf16 --save_steps 0.5 "
        """--lr_scheduler_kwargs '{"min_lr_rate": 0.1}' --deepspeed zero3 --max_shard_size 1GB"""
    )
    assert os.environ["HF_TOKEN"] == "hf_secret"
    assert "hf_secret" not in first.args_json() + repr(first)
    assert parse_file(tmp_path, first.args_json(), name="args.json").args_json() == first.args_json()
    assert parse_file(tmp_path, first.args_json(), "--min_lr_ratio 0.2", name="args.json").min_lr_ratio == 0.2


def test_a_refused_secret_is_not_shown():
    with pytest.raises(UserError) as failure:
        parse("--swanlab_token hunter2")
    assert "hunter2" not in str(failure.value)


def test_positionals_join_their_flag():
    class Check(Options):
        positionals: ClassVar = ("dataset",)
        dataset: list[str]
        limit: int = flag(1, "How many.")

    assert parse_options(Check, ["a.json", "b.json", "--limit", "2", "--dataset", "c"]).dataset == [
        "a.json",
        "b.json",
        "c",
    ]
    assert parse_options(Check, ["--limit", "2", "a.json"]).dataset == ["a.json"]
    with pytest.raises(UserError, match="--dataset is required"):
        parse_options(Check, [])


NAMES = st.sampled_from([*SftOptions.model_fields, *SftOptions.foreign_flags, "model_kwargs", "ENV"][:150])
VALUES = st.sampled_from(["0", "-1", "0.5", "1e400", "true", "x", "''", "[]", "[1, 2]", "[[]]", "{}", "{a: 1}", "null"])


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_config_gives_options_that_rerun_or_a_message(tmp_path_factory, entries):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text("".join(f"{k}: {v}\n" for k, v in ({"model": "m", "dataset": "d"} | entries).items()))
    try:
        recorded = parse_options(SftOptions, [str(path)]).args_json()
    except UserError as error:
        assert any(name in str(error) for name in entries)
    else:
        path.with_suffix(".json").write_text(recorded)
        assert parse_options(SftOptions, [str(path.with_suffix(".json"))]).args_json() == recorded
