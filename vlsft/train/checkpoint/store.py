"""The checkpoints of one run: saving, pruning and restoring."""

import shutil
import time
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from torch import Tensor

from vlsft.encoding.prepare import TrainingData
from vlsft.errors import UserError, VlsftError
from vlsft.model.ranks import Ranks
from vlsft.model.save import WeightFiles, weight_files, write_companions
from vlsft.options.sft import SftOptions
from vlsft.runlog.lines import LOG_NAME
from vlsft.train import folders
from vlsft.train.checkpoint.identity import describe_run, differences
from vlsft.train.checkpoint.manifest import Manifest, environment, file_hash, read_manifest, write_manifest
from vlsft.train.checkpoint.optimizer_state import (
    STATE_FOLDER,
    load_masters_from_weights,
    load_state,
    state_files,
    tensor_files,
)
from vlsft.train.checkpoint.probe import probe_inputs, probe_logits, write_probe
from vlsft.train.checkpoint.progress import Progress
from vlsft.train.checkpoint.transfer import read_back, write_files
from vlsft.train.engine import Engine
from vlsft.train.together import on_each, on_first

ARGS_FILE = "args.json"


class Checkpoints:
    """All ranks call each method together."""

    def __init__(self, folder: Path, options: SftOptions, data: TrainingData, ranks: Ranks):
        self.last: Path | None = None
        self.best: Path | None = None
        self._folder, self._options, self._data, self._ranks = folder, options, data, ranks
        self._resumed_from: Path | None = None
        self._weights: WeightFiles = {}
        self._probe_inputs: dict[str, Tensor] = {}
        # Taken now: the base may be moved, or the source updated, before the first save.
        self._run = on_first(ranks, lambda: describe_run(options, data, ranks.size), "read the model")
        self._environment = environment(ranks)
        on_first(ranks, self._record_options, f"write to {folder}")

    def check_resume(self, path: Path) -> None:
        """Refuse what could not continue the saved run. The run's folder has checked the hashes."""
        manifest = read_manifest(path)
        if not (manifest["optimizer_saved"] or self._options.resume_only_model):
            raise UserError(
                f"{path} was saved with --save_only_model true and has no optimizer state, so it cannot be resumed "
                "exactly. --resume_only_model true goes on from its weights with a fresh optimizer"
            )
        if changed := differences(manifest, self._run, weights_only=self._options.ignore_data_skip):
            raise UserError(
                f"this run cannot resume {path}, since these differ:\n  " + "\n  ".join(changed) + "\nPut them back, "
                "or start a new run from its weights by naming it as --model (an adapter as --adapters)"
            )

    def restore(self, engine: Engine, path: Path) -> Progress:
        manifest = read_manifest(path)
        fresh = self._options.resume_only_model
        load = load_masters_from_weights if fresh else load_state
        paths = [path / name for name in tensor_files(manifest, of_optimizer=not fresh)]
        weights = weight_files(engine.model, self._options.max_shard_size)
        on_each(self._ranks, lambda: load(engine, weights, paths), f"read {path}")
        engine.resume(0 if fresh else manifest["optimizer_updates"])
        self._resumed_from = path
        if self._options.ignore_data_skip:
            return Progress()
        self.last = path
        if best := manifest["best_checkpoint"]:  # beside this one, even if the run's folder was moved
            self.best = next(filter(Path.is_dir, (path.with_name(Path(best).name), Path(best))), None)
        if path.parent == self._folder:
            on_first(self._ranks, lambda: self._clear_the_way(manifest["step"]), f"write to {self._folder}")
        return Progress.read(path)

    def save(self, engine: Engine, progress: Progress) -> Path:
        """The checkpoint is the best one if `progress.best_step` is its step."""
        path = self._folder / f"checkpoint-{progress.step}"
        if path == self.last:
            return path
        best = path if progress.best_step == progress.step else self.best
        try:
            self._write(engine, progress, path, best)
        except VlsftError as error:
            if self._ranks.is_first:  # on a full disk, the log needs the room
                shutil.rmtree(folders.staging_path(path), ignore_errors=True)
            kept = f". {self.last} is intact" if self.last else ""
            raise type(error)(f"{error}{kept}") from None
        self.last, self.best = path, best
        on_first(self._ranks, self._tidy, f"remove old checkpoints from {self._folder}")
        return path

    def _write(self, engine: Engine, progress: Progress, path: Path, best: Path | None) -> None:
        ranks, staged, doing = self._ranks, folders.staging_path(path), f"save {path}"
        started = time.perf_counter()
        weights = self._weights = self._weights or weight_files(engine.model, self._options.max_shard_size)
        state = {} if self._options.save_only_model else state_files(engine, weights, ranks.rank)
        on_first(ranks, lambda: self._write_small_files(staged, engine, weights, progress, best), doing)
        written = on_each(ranks, lambda: write_files(staged, engine, weights, state, ranks.is_first), doing)
        written_at = time.perf_counter()

        compared = on_each(ranks, lambda: read_back(staged, engine, weights, state, ranks.is_first), doing)
        self._probe_inputs = self._probe_inputs or on_first(ranks, lambda: probe_inputs(staged), doing)
        with engine.plain_model() as model:
            logits = probe_logits(model, self._probe_inputs, ranks.device)
        manifest = {
            "run_id": (progress.log_state or {}).get("run_id"),
            "saved_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "parent": self.last and str(self.last),
            "resumed_from": self._resumed_from and str(self._resumed_from),
            "best_checkpoint": best and str(best),
            "step": progress.step,
            "tokens": progress.tokens,
            "label_tokens": progress.label_tokens,
            "optimizer_saved": not self._options.save_only_model,
            "optimizer_updates": engine.updates,
            "zero_stage": engine.stage,
            "read_back": {"tensors_compared": sum(compared), "all_equal": True},  # `read_back` raises otherwise
            "seconds": {"write": round(written_at - started, 3), "checks": round(time.perf_counter() - written_at, 3)},
        }
        hashes = {name: digest for own in written for name, digest in own.items()}
        on_first(ranks, lambda: self._seal(path, manifest, hashes, logits), doing)

    def _write_small_files(
        self, staged: Path, engine: Engine, weights: WeightFiles, progress: Progress, best: Path | None
    ) -> None:
        staged.mkdir()
        if not self._options.save_only_model:
            (staged / STATE_FOLDER).mkdir()
        write_companions(staged, engine.model, weights, self._data.encoder.spec, self._data.convention)
        self._data.convention.save(staged)
        (staged / ARGS_FILE).write_text(self._args_json, encoding="utf-8")
        progress.write(staged, self._options, best)

    def _seal(self, path: Path, manifest: Manifest, hashes: dict[str, str], logits: Tensor) -> None:
        staged = folders.staging_path(path)
        write_probe(staged, logits)
        hashes = {
            file.name: file_hash(file) for file in staged.iterdir() if file.is_file() and file.name not in hashes
        } | hashes
        files = {name: {"bytes": (staged / name).stat().st_size, "sha256": hashes[name]} for name in sorted(hashes)}
        write_manifest(staged, manifest | self._environment | self._run | {"files": files})
        folders.publish(path)

    @cached_property
    def _args_json(self) -> str:
        resolved = {name: self._run["options"][name] for name in ("torch_dtype", "min_pixels", "max_pixels")}
        batch = self._options.per_device_train_batch_size * self._ranks.size
        return self._options.args_json(**resolved, gradient_accumulation_steps=self._run["samples_per_step"] // batch)

    def _record_options(self) -> None:
        """A resumed run's earlier record stays until the resume is accepted."""
        if not (self._folder / ARGS_FILE).exists():
            (self._folder / ARGS_FILE).write_text(self._args_json, encoding="utf-8")

    def _tidy(self) -> None:
        saved = list(folders.checkpoints_in(self._folder))
        surplus = len(saved) - (self._options.save_total_limit or len(saved))
        for path in [path for path in saved if path not in (self.last, self.best)][: max(surplus, 0)]:
            folders.remove(path)
        for name, target in (("last", self.last), ("best", self.best)):
            if target and self._options.create_checkpoint_symlink:
                link = folders.staging_path(self._folder / name)
                link.unlink(missing_ok=True)
                link.symlink_to(target.name if target.parent == self._folder else target)
                link.replace(self._folder / name)

    def _clear_the_way(self, step: int) -> None:
        """Later checkpoints, damaged or passed over, would collide with those to come. None is deleted."""
        if later := [path for path, number in folders.checkpoints_in(self._folder).items() if number > step]:
            folders.set_aside(self._folder, later, copies=[self._folder / LOG_NAME, self._folder / ARGS_FILE])
        (self._folder / ARGS_FILE).write_text(self._args_json, encoding="utf-8")
        self._tidy()
