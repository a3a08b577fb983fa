"""Whole runs of `vlsft sft` against plain transformers and AdamW."""

import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForImageTextToText

from tests.support.checkpoints import command, run_all, run_on, write_rows
from tests.support.oracle import Oracle, relative_error
from tests.support.ranks import run_ranks
from vlsft.cli.main import main
from vlsft.encoding.prepare import prepare_training
from vlsft.model.packed import PackedModel
from vlsft.options.parse import parse_options
from vlsft.options.sft import SftOptions
from vlsft.train import step
from vlsft.train.validation import Validation

# Adam turns the rounding of a gradient near 0 into a whole step, unless its epsilon is larger than that.
EXACT = ["--tuner_type", "full", "--adam_epsilon", "1e-4", "--weight_decay", "0", "--max_steps", "3"]
IN_ORDER = ["--dataset_shuffle", "false", "--train_dataloader_shuffle", "false", "--warmup_steps", "0"]
STEADY = [*EXACT, *IN_ORDER, "--lr_scheduler_type", "constant", "--save_steps", "3", "--save_only_model", "true"]
WHOLE_MODEL = ["--freeze_vit", "false", "--freeze_aligner", "false"]


def lines_of(run, key="loss"):
    return [line for line in map(json.loads, (run / "logging.jsonl").read_text().splitlines()) if key in line]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """In steps of 14 they make a full step, a step of one text-only row, and a full step again."""
    path = write_rows(tmp_path_factory.mktemp("rows"), 16)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:14] + lines[15:]))
    return path


def plain_run(model, rows, frozen_tower, z_loss=0.0):
    data = prepare_training(parse_options(SftOptions, command(model, rows, "unused")[1:], prog="sft"))
    oracle = Oracle(model)
    trained = [p for name, p in oracle.model.named_parameters() if not (frozen_tower and "visual" in name)]
    optimizer = torch.optim.AdamW(trained, 1e-3, (0.9, 0.95), 1e-4, 0)
    figures = []
    for samples in (data.train[:14], data.train[14:], data.train[:14]):
        for parameter in trained:  # ZeRO gives a part that no row used a gradient of 0, not None
            parameter.grad = torch.zeros_like(parameter)
        logits, targets = oracle.labelled_logits(samples, data.encoder)
        loss, z = F.cross_entropy(logits, targets), z_loss * logits.logsumexp(-1).square().mean()
        (loss + z).backward()
        figures.append((loss.item(), torch.nn.utils.clip_grad_norm_(trained, 1.0).item(), z.item()))
        optimizer.step()
    return figures, oracle.model


def assert_equals_plain_run(run, base, figures, model):
    logged = [(line["loss"], line["grad_norm"], line.get("z_loss", 0)) for line in lines_of(run)]
    assert logged == [pytest.approx(step, rel=1e-4) for step in figures], run.name
    start, ours, theirs = (
        torch.cat([parameter.detach().flatten() for parameter in one.parameters()])
        for one in (*map(AutoModelForImageTextToText.from_pretrained, (base, run / "checkpoint-3")), model)
    )
    assert relative_error(ours - start, theirs - start) < 1e-4, run.name


ONE_RANK = {
    "1x14": "--gradient_accumulation_steps 14",
    "7x2": "--per_device_train_batch_size 7 --gradient_accumulation_steps 2 --max_pack_tokens 1 --deepspeed zero2",
    "zero3": "--gradient_accumulation_steps 14 --max_pack_tokens 150 --deepspeed zero3 --recompute_layers all",
}
TWO_RANKS = {
    "zero0": "--deepspeed zero0 --max_pack_tokens 110",
    "zero1": "--deepspeed zero1",
    # A real embedding is larger than a bucket, which takes another path through ZeRO.
    "zero2": '--deepspeed {"zero_optimization":{"stage":2,"reduce_bucket_size":20000}} --max_pack_tokens 1',
    "zero2_offload": "--deepspeed zero2_offload --max_pack_tokens 150 --recompute_layers 1",
    "zero3": "--deepspeed zero3 --max_pack_tokens 60 --gpu_memory 0.1",
    "zero3_offload": "--deepspeed zero3_offload",
}


@pytest.mark.parametrize(("ranks", "settings"), [(1, ONE_RANK), (2, TWO_RANKS)], ids=["one rank", "two ranks"])
@pytest.mark.parametrize("frozen_tower", [True, False])
def test_ranks_stages_packs_and_batch_flags_do_not_change_the_result(
    tiny_models, rows, tmp_path, ranks, settings, frozen_tower
):
    model = tiny_models("qwen2_5_vl", tied=frozen_tower, layers=3)
    common = [*STEADY, *([] if frozen_tower else WHOLE_MODEL), "--gradient_accumulation_steps", "7"]
    run_on(ranks, *(command(model, rows, tmp_path / name, *common, *own.split()) for name, own in settings.items()))
    expected = plain_run(model, rows, frozen_tower)
    for name in settings:
        assert_equals_plain_run(tmp_path / name, model, *expected)


def test_z_loss_equals_a_direct_computation(tiny_model, rows, tmp_path):
    assert (
        main(command(tiny_model, rows, tmp_path, *STEADY, "--gradient_accumulation_steps", 14, "--z_loss", 0.05)) == 0
    )
    assert_equals_plain_run(tmp_path, tiny_model, *plain_run(tiny_model, rows, True, z_loss=0.05))


def test_validation_is_the_same_alone_and_with_sharded_weights(family_model, rows, tmp_path):
    few, many = write_rows(tmp_path / "few", 1), write_rows(tmp_path / "many", 4)
    few, many = few.rename(few.with_name("few.jsonl")), many.rename(many.with_name("many.jsonl"))
    flags = [*EXACT, "--max_steps", 1, "--warmup_steps", 0, "--val_dataset", few, many, "--eval_on_start", "true"]
    flags += ["--save_strategy", "no", "--eval_strategy", "steps", "--max_new_tokens", 3]
    generating = [*flags, "--predict_with_generate", "true", "--deepspeed", "zero3", "--per_device_eval_batch_size", 1]
    assert main(command(family_model, rows, tmp_path / "alone", *flags)) == 0
    run_on(2, command(family_model, rows, tmp_path / "sharded", *generating, ranks=2))

    alone, sharded = (lines_of(tmp_path / name, "eval_loss") for name in ("alone", "sharded"))
    assert [line["global_step/max_steps"] for line in alone] == ["0/1", "1/1"]
    for key in ("eval_loss", "eval_token_acc", "eval_few_loss", "eval_many_loss"):
        assert [line[key] for line in sharded] == pytest.approx([line[key] for line in alone], rel=1e-4)
    assert sharded[0]["eval_text_acc"] == 0
    data = prepare_training(parse_options(SftOptions, command(family_model, many, "unused")[1:], prog="sft"))
    expected = Oracle(family_model).measure(data.train, data.encoder)[0].item()
    assert alone[0]["eval_many_loss"] == pytest.approx(expected, rel=1e-4)


def test_an_unknown_best_metric_is_refused_before_training(tiny_model, rows, tmp_path, capsys):
    assert main(command(tiny_model, rows, tmp_path, "--val_dataset", rows, "--metric_for_best_model", "step_acc")) == 2
    assert "--predict_with_generate true" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_best_checkpoint_is_the_best_of_those_saved(tiny_model, rows, tmp_path, monkeypatch):
    losses = iter([1.0, 0.9, 0.5, 0.6, 0.4, 0.7])
    monkeypatch.setattr(Validation, "run", lambda *_: {"eval_loss": next(losses), "eval_token_acc": 0.0})
    flags = ["--val_dataset", rows, "--eval_steps", 1, "--max_steps", 6, "--save_total_limit", 1]
    assert main(command(tiny_model, rows, tmp_path, *flags)) == 0
    (summary,) = lines_of(tmp_path, "best_metric")
    assert (summary["best_metric"], summary["best_model_checkpoint"]) == (0.6, str(tmp_path / "checkpoint-4"))
    assert (tmp_path / "checkpoint-4").is_dir()


def weights_whole_at_the_head(words):
    """For each pass, the first layer's weights that are not sharded when the head begins."""
    forward, found = PackedModel.forward, []

    def watched(self, pack, how):
        model = self.family.model
        first = dict(model.get_submodule(self.family.decoder).layers[0].named_parameters())
        with model.lm_head.register_forward_pre_hook(lambda *_: found.append([n for n in first if first[n].numel()])):
            return forward(self, pack, how)

    PackedModel.forward = watched
    assert main(words) == 0
    return found


@pytest.mark.parametrize("tuner", ["full", "lora"])
def test_zero3_lets_go_of_a_layers_weights_after_it(tiny_model, rows, tmp_path, tuner):
    config = tmp_path / "zero3.json"
    no_lookahead = {"stage3_max_reuse_distance": 0, "stage3_prefetch_bucket_size": 0}  # it would cover a model so small
    config.write_text(json.dumps({"zero_optimization": {"stage": 3, **no_lookahead}}))
    flags = ["--tuner_type", tuner, "--deepspeed", config, "--max_steps", 3, "--save_strategy", "no"]
    assert run_ranks(weights_whole_at_the_head, 1, command(tiny_model, rows, tmp_path / "run", *flags)) == [[[]] * 3]


def run_with_poison(words, calls):
    """The second rank's loss is NaN at these passes, and there is one pass a step."""
    forward, seen = PackedModel.forward, []

    def poisoned(self, pack, how):
        seen.append(pack)
        output = forward(self, pack, how)
        spoil = len(seen) in calls and torch.distributed.get_rank() == 1
        return output._replace(scores=output.scores * torch.tensor([float("nan") if spoil else 1, 1, 1]))

    PackedModel.forward = poisoned
    return main(words)


def test_a_non_finite_step_is_skipped_and_named_and_several_stop_the_run(tiny_model, rows, tmp_path):
    flags = [*EXACT, "--max_steps", 8, "--max_skipped_steps", 2, "--save_steps", 3, "--deepspeed", "zero2"]
    assert run_ranks(run_with_poison, 2, command(tiny_model, rows, tmp_path, *flags, ranks=2), (2, 4, 5)) == [1, 1]
    lines = lines_of(tmp_path)
    assert [line["loss"] is None for line in lines] == [False, True, False, True, True]
    assert len(lines[1]["skipped_samples"]) == 4
    assert "not finite for 2 steps" in lines_of(tmp_path, "stop_reason")[0]["stop_reason"]
    saved = AutoModelForImageTextToText.from_pretrained(tmp_path / "checkpoint-3")
    assert all(parameter.isfinite().all() for parameter in saved.parameters())


@pytest.mark.parametrize("fault", ["vanished", "loader"])
def test_a_vanished_image_or_a_failing_loader_ends_the_run_with_the_cause(
    tiny_model, tmp_path, monkeypatch, capsys, fault
):
    rows, take = write_rows(tmp_path / "data", 40), step.Stepper.take

    def fail(*_):
        raise MemoryError("the decoder thread has no memory")

    def take_then_break(self, stop):
        if self.done == 2 and fault == "vanished":
            shutil.rmtree(rows.parent)
        elif self.done == 2:
            monkeypatch.setattr(self.packed.family, "read_pixels", fail)
        return take(self, stop)

    monkeypatch.setattr(step.Stepper, "take", take_then_break)
    assert main(command(tiny_model, rows, tmp_path / "run", "--max_steps", 10)) == 1
    assert (str(rows.parent) if fault == "vanished" else "decoder thread") in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "run/checkpoint-2/manifest.json").exists()


def test_skipped_rows_are_written_beside_the_log_and_the_rest_train_once(tiny_model, tmp_path):
    rows = write_rows(tmp_path / "data", 10)
    for name in ("0.png", "5.png"):
        (rows.parent / name).unlink()
    flags = ["--max_steps", -1, "--num_train_epochs", 1, "--skip_bad_rows", "true", "--profile_steps", 2, 2]
    assert run_all([command(tiny_model, rows, tmp_path / "run", *flags)]) == [0]
    (skipped,) = (tmp_path / "run").glob("skipped*")
    assert [json.loads(line)["record"] for line in skipped.read_text().splitlines()] == [1, 6]
    assert len(lines_of(tmp_path / "run")) == 2
    events = json.loads((tmp_path / "run/traces/rank-0.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["name"].startswith("step ")} == {"step 2"}


def test_real_chat_rows_train_once_their_frame_is_declared(tiny_model, shared, tmp_path, capsys):
    words = command(tiny_model, shared / "data/gelab/datas/sft.json", tmp_path, "--max_steps", 1)
    assert main(words) == 2
    evidence = capsys.readouterr().err
    assert all(fact in evidence for fact in ("--coordinates", "911", "448x448", "norm1000"))
    assert main([*words, "--coordinates", "norm1000"]) == 0
    assert lines_of(tmp_path)[0]["loss"] > 0


@pytest.mark.parametrize(("ranks", "verdict"), [(1, "does not fit in 80 GiB"), (8, "fits in 80 GiB")])
def test_a_dry_run_of_the_real_7b_needs_no_weights(shared, rows, tmp_path, capsys, monkeypatch, ranks, verdict):
    monkeypatch.setenv("NPROC_PER_NODE", str(ranks))
    flags = ["--tuner_type", "full", "--deepspeed", "zero2", "--dry_run", "true", "--gpu_memory", 80]
    assert main(command(shared / "data/qwen25vl/7B", rows, tmp_path / "run", *flags)) == 0
    report = capsys.readouterr().out
    assert all(fact in report for fact in ("8292.1667M", "7615.6165M", verdict))
    assert not (tmp_path / "run").exists()
