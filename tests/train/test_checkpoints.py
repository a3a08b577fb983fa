import hashlib
import json
import random
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, TrainerState

from tests.support.checkpoints import FULL, LORA, checkpoint_names, command, run_on, weights_of, write_rows
from tests.support.ranks import run_ranks
from vlsft.cli.main import main
from vlsft.encoding.prepare import prepare_training
from vlsft.encoding.spec import read_spec
from vlsft.errors import RunError, UserError
from vlsft.model.ranks import join_ranks
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions
from vlsft.train import run_folder
from vlsft.train.checkpoint import Checkpoints, Progress
from vlsft.train.checkpoint.probe import probe_inputs, probe_logits, read_probe
from vlsft.train.engine import start_engine
from vlsft.train.run_folder import open_run_folder

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="module")
def saved(tiny_model, rows, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    flags = ["--max_steps", 2, "--max_pixels", 200704, "--max_shard_size", "300KB"]
    assert main(command(tiny_model, rows, output, *FULL, *flags)) == 0
    return output / "checkpoint-2"


def options_of(words):
    return parse_options(SftOptions, words[1:])


def open_checkpoints(words):
    options, ranks = options_of(words), join_ranks()
    Path(options.output_dir).mkdir(exist_ok=True)
    checkpoints = Checkpoints(Path(options.output_dir), options, prepare_training(options), ranks)
    return checkpoints, start_engine(read_spec(options.model), options, ranks, lambda model: model)


def test_the_manifest_lists_every_file_and_none_is_a_pickle(saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    files = {path.relative_to(saved).as_posix(): path for path in saved.rglob("*.*") if path.name != "manifest.json"}
    hashes = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items()}
    assert {name: entry["sha256"] for name, entry in manifest["files"].items()} == hashes
    assert {path.suffix for path in files.values()} == {".json", ".safetensors", ".jinja"}
    assert len(list(saved.glob("model-*.safetensors"))) > 1
    assert manifest["read_back"]["tensors_compared"] == 4 * len(weights_of(saved))
    lines = [json.loads(line) for line in (saved.parent / "logging.jsonl").read_text().splitlines()][:2]
    assert manifest["tokens"] == sum(line["tokens"] for line in lines)
    assert sum(manifest["label_tokens"].values()) == sum(line["label_tokens"] for line in lines)
    state = TrainerState.load_from_json(saved / "trainer_state.json")
    assert (state.global_step, state.max_steps, len(state.log_history)) == (2, 2, 2)
    assert json.loads((saved.parent / "args.json").read_text())["torch_dtype"] == "float32"


def test_the_plain_processor_resizes_as_training_did(saved):
    batch = AutoProcessor.from_pretrained(saved).image_processor(images=[Image.new("RGB", (1080, 2400))])
    assert batch["image_grid_thw"].tolist() == [[1, 644 // 14, 280 // 14]]


def test_verify_catches_a_flipped_bit_a_cut_and_a_loss_in_any_file(saved, tmp_path, capsys):
    copy, chance = shutil.copytree(saved, tmp_path / "checkpoint-2"), random.Random(0)
    assert main(["verify", str(copy)]) == 0
    assert "is sound" in capsys.readouterr().out
    for path in list(copy.rglob("*.*")):
        whole = path.read_bytes()
        flipped = bytearray(whole)
        flipped[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        for content in (flipped, whole[: len(whole) // 2], None):
            path.unlink() if content is None else path.write_bytes(content)
            assert main(["verify", str(copy)]) == 2
            assert path.name in capsys.readouterr().err
        path.write_bytes(whole)


def test_verify_catches_an_adapter_on_another_base(tiny_model, tiny_models, rows, tmp_path, capsys):
    assert main(command(tiny_model, rows, tmp_path, *LORA, "--max_steps", 2)) == 0
    assert main(["verify", str(tmp_path / "checkpoint-2")]) == 0
    assert main(["verify", str(tmp_path / "checkpoint-2"), "--model", str(tiny_models(seed=1))]) == 2
    assert "logits differ" in capsys.readouterr().err


@pytest.mark.parametrize("tied", [False, True])
def test_zero3_saves_whole_tensors_that_plain_transformers_loads(tiny_models, rows, tmp_path, tied):
    base, tunings = tiny_models(tied=tied), {"full": FULL, "lora": [*LORA, "--modules_to_save", "merger", "lm_head"]}
    flags = ["--deepspeed", "zero3", "--max_steps", 2, "--learning_rate", 1e-2]
    run_on(2, *(command(base, rows, tmp_path / name, *tuning, *flags, ranks=2) for name, tuning in tunings.items()))
    full, lora = (tmp_path / name / "checkpoint-2" for name in tunings)
    assert {name: value.shape for name, value in weights_of(full).items()} == {
        name: value.shape for name, value in weights_of(base).items()
    }
    untuned, inputs = AutoModelForImageTextToText.from_pretrained(base), probe_inputs(base)
    before = probe_logits(untuned, inputs, CPU)
    models = {full: AutoModelForImageTextToText.from_pretrained(full), lora: PeftModel.from_pretrained(untuned, lora)}
    for folder, model in models.items():
        torch.testing.assert_close(probe_logits(model, inputs, CPU), read_probe(folder), atol=1e-4, rtol=1e-4)
        assert (read_probe(folder) - before).abs().max() > 0.1


def most_gathered_during_a_save(words):
    checkpoints, engine = open_checkpoints(words)
    parameters, shares = list(engine.model.parameters()), []

    def note(*_):
        shares.append(sum(each.numel() for each in parameters) / sum(each.ds_numel for each in parameters))

    for module in engine.model.modules():  # the probe's forward pass
        module.register_forward_pre_hook(note)
    checkpoints.save(engine, Progress(step=1))
    in_probe = max(shares)
    for _ in engine.whole_values(parameters):
        note()
    return in_probe, max(shares)


def test_zero3_never_gathers_the_whole_model_to_save_it(tiny_model, rows, tmp_path):
    words = command(tiny_model, rows, tmp_path, *FULL, "--deepspeed", "zero3")
    ((in_probe, in_all),) = run_ranks(most_gathered_during_a_save, 1, words)
    assert 0 < in_probe <= in_all < 0.25


def test_lora_on_a_recomputed_tower_learns_and_frozen_weights_stay(tiny_model, rows, tmp_path):
    flags = ["--recompute_layers", "all", "--save_steps", 1, "--max_steps", 2, "--warmup_steps", 0, "--weight_decay", 0]
    assert main(command(tiny_model, rows, tmp_path / "lora", *LORA, *flags)) == 0
    first, second = (weights_of(tmp_path / f"lora/checkpoint-{step}") for step in (1, 2))
    assert any("visual" in name for name in first)
    assert [name for name in first if torch.equal(first[name], second[name])] == []
    assert main(command(tiny_model, rows, tmp_path / "full", "--tuner_type", "full", *flags)) == 0
    before, after = weights_of(tiny_model), weights_of(tmp_path / "full/checkpoint-2")
    assert all(torch.equal(before[name], after[name]) == name.startswith("visual") for name in before)


@pytest.mark.parametrize(("limit", "kept"), [(1, [2, 5]), (3, [2, 4, 5])])
def test_the_best_and_the_last_are_never_pruned(tiny_model, rows, tmp_path, limit, kept):
    flags = ["--save_total_limit", limit, "--create_checkpoint_symlink", "true"]
    checkpoints, engine = open_checkpoints(command(tiny_model, rows, tmp_path, *flags))
    for step in range(1, 6):
        checkpoints.save(engine, Progress(step=step, best_step=min(step, 2)))
    assert checkpoint_names(tmp_path) == [f"checkpoint-{step}" for step in kept]
    assert [(tmp_path / name).resolve().name for name in ("best", "last")] == ["checkpoint-2", "checkpoint-5"]


def test_weights_that_hold_nan_are_not_saved(tiny_model, rows, tmp_path):
    checkpoints, engine = open_checkpoints(command(tiny_model, rows, tmp_path, *FULL))
    engine.model.lm_head.weight.data[3, 3] = torch.nan
    with pytest.raises(RunError, match=r"lm_head\.weight in model\.safetensors holds NaN"):
        checkpoints.save(engine, Progress(step=1))
    assert checkpoint_names(tmp_path) == []


def save_until_the_disk_is_full(words, failing_rank):
    checkpoints, engine = open_checkpoints(words)
    checkpoints.save(engine, Progress(step=1))
    if join_ranks().rank == failing_rank:  # the system then fails a write part of the way, as on a full disk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    with pytest.raises(RunError) as failure:
        checkpoints.save(engine, Progress(step=2))
    return str(failure.value)


@pytest.mark.parametrize("failing_rank", [0, 1])
def test_a_full_disk_ends_all_ranks_with_the_cause_and_keeps_the_last(tiny_model, rows, tmp_path, failing_rank):
    words = command(tiny_model, rows, tmp_path, *FULL, "--deepspeed", "zero3", "--save_total_limit", 1)
    for message in run_ranks(save_until_the_disk_is_full, 2, words, failing_rank):
        assert "checkpoint-2: File too large" in message and "checkpoint-1 is intact" in message
    assert checkpoint_names(tmp_path) == ["checkpoint-1"]
    assert main(["verify", str(tmp_path / "checkpoint-1")]) == 0


def test_a_folder_serves_one_run(tiny_model, rows, saved, tmp_path, capsys):
    words = command(tiny_model, rows, tmp_path, "--max_steps", 1)
    (tmp_path / "console.log").write_text("made by tee")
    with open_run_folder(options_of(words), join_ranks()):
        assert main(words) == 2
        assert "another run is writing" in capsys.readouterr().err
    assert main([*words, "--target_modules", "nothing"]) == 2  # refused late, and leaves nothing in the way
    assert main(words) == 0
    assert main(words) == 2
    assert "holds another run" in capsys.readouterr().err
    assert (tmp_path / "console.log").read_text() == "made by tee"


def test_versions_count_on_and_a_file_is_no_output_folder(tiny_model, rows, tmp_path):
    (tmp_path / "v9-20260101-000000").mkdir()
    options = options_of(command(tiny_model, rows, tmp_path, "--add_version", "true"))
    with open_run_folder(options, join_ranks()) as first, open_run_folder(options, join_ranks()) as second:
        assert (first.path.name[:4], second.path.name[:4]) == ("v10-", "v11-")
    with (
        pytest.raises(UserError, match="--output_dir"),
        open_run_folder(options_of(command("m", rows, rows)), join_ranks()),
    ):
        pass


def open_where_only_the_first_rank_sees(model, rows, output, checkpoint):
    ranks, messages = join_ranks(), []
    if not ranks.is_first:  # as on a machine with a disk of its own
        checkpoint, run_folder.LOCK_FILE, run_folder._VISIBLE_WITHIN_S = output / "elsewhere", "unseen", 0
    for flags in (["--resume_from_checkpoint", checkpoint], []):
        options = options_of(command(model, rows, output, *flags))
        with pytest.raises(UserError) as failure, open_run_folder(options, ranks):
            pass
        messages.append(str(failure.value))
    return messages


def test_a_folder_that_one_rank_cannot_see_ends_all_of_them(tiny_model, rows, saved, tmp_path):
    for resuming, starting in run_ranks(open_where_only_the_first_rank_sees, 2, tiny_model, rows, tmp_path, saved):
        assert "elsewhere does not exist" in resuming
        assert "must be on a shared file system" in starting
