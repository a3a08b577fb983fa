"""What a run will do and need, printed at its start or by --dry_run."""

from collections import Counter
from collections.abc import Iterator

import torch
from transformers import AutoConfig

from vlsft.batching.plan import plan_rounds
from vlsft.encoding.prepare import TrainingData
from vlsft.encoding.row import Row
from vlsft.model.devices import GIB, capacity_bytes
from vlsft.model.families import family_of
from vlsft.model.families.base import Family
from vlsft.model.tuning import apply_tuning, part_of
from vlsft.model.weights import empty_model, full_shape
from vlsft.model.work import costs_of
from vlsft.options.sft import SftOptions
from vlsft.train.engine import training_dtype
from vlsft.train.memory import MemoryPlan
from vlsft.train.order import Order
from vlsft.train.schedule import Schedule, order_of
from vlsft.train.zero_config import zero_settings

_SAMPLED_ROWS = 128  # figures for a step come from the first steps that hold so many rows
_SUGGESTED_GROUP_SIZE = 8
_ASSUMED_GPU_GIB = 80.0
_PART_NAMES = {"vit": "tower", "aligner": "aligner", "llm": "decoder and head"}


class RunPlan:
    def __init__(
        self,
        family: Family,
        options: SftOptions,
        data: TrainingData,
        order: Order,
        schedule: Schedule,
        ranks: int,
        device_type: str,
        capacity: float,
    ):
        self._family, self._options, self._data, self._schedule = family, options, data, schedule
        self._ranks, self._device_type, self._steps_an_epoch = ranks, device_type, order.steps_an_epoch
        self._steps = self._first_steps(order)
        rows, longest = [row for step in self._steps for row in step], int(data.lengths.max())
        capacity = options.gpu_memory * GIB if options.gpu_memory else capacity
        self.memory = MemoryPlan(
            family, options, rows, longest, ranks=ranks, device_type=device_type, capacity=capacity
        )
        self._computed, largest = self._computed_share(self._steps)
        # Small steps never fill a pack.
        self._pack = min(self.memory.largest_pack, max(largest, longest))
        self._recompute = self.memory.recompute_for(self._pack)
        self._footprint = self.memory.footprint(self._pack, self._recompute)

    def describe(self, kernel: str | None = None) -> str:
        device = "GPU" if self._device_type == "cuda" else "rank"
        sections = {
            "Model": [*self._model(), *([("attention", kernel)] if kernel else [])],
            "Training": self._training(),
            f"Memory per {device}, estimated for ZeRO stage {zero_settings(self._options).stage}": self._memory(),
        }
        return "\n\n".join(
            "\n".join([title, *(f"  {name:<18}{text}" for name, text in lines)]) for title, lines in sections.items()
        )

    def compare_with_peak(self, peak_gib: float) -> str:
        return f"Peak memory: {peak_gib:.2f} GiB measured, {self._footprint.total / GIB:.2f} GiB estimated."

    def _first_steps(self, order: Order) -> list[list[Row]]:
        steps: list[list[Row]] = []
        while len(steps) < order.steps_an_epoch and sum(map(len, steps)) < _SAMPLED_ROWS:
            steps.append([self._data.encoder.encode(self._data.train[at]) for at in order.samples(len(steps) + 1)])
        return steps

    def _computed_share(self, steps: list[list[Row]]) -> tuple[float, int]:
        """The share of tokens that are computed, and the largest pack."""
        costs = costs_of(self._family)
        rounds = [one for rows in steps for one in plan_rounds(rows, self._ranks, self.memory.max_pack_tokens, costs)]
        computed = sum(tree.computed_tokens for round in rounds for tree in round.trees)
        return computed / sum(len(row) for rows in steps for row in rows), max(round.load for round in rounds)

    def _model(self) -> Iterator[tuple[str, str]]:
        model = self._family.model
        total: Counter[str] = Counter()
        trainable: Counter[str] = Counter()
        for name, parameter in model.named_parameters():
            part, size = part_of(name, model.config.model_type), full_shape(parameter).numel()
            total[part] += size
            trainable[part] += size * parameter.requires_grad
        yield "architecture", f"{type(model).__name__}, {str(model.dtype).removeprefix('torch.')}"
        yield "parameters", f"{total.total() / 1e6:.4f}M"
        yield "trainable", f"{trainable.total() / 1e6:.4f}M ({trainable.total() / total.total():.4%})"
        for key, title in _PART_NAMES.items():
            state = f"{trainable[key] / 1e6:.4f}M trainable" if trainable[key] else "frozen"
            yield title, f"{total[key] / 1e6:.4f}M, {state}"

    def _training(self) -> Iterator[tuple[str, str]]:
        data, schedule, fullest = self._data, self._schedule, max(map(len, self._steps))
        rows = [row for step in self._steps for row in step]
        labels = sum(int(row.labelled.sum()) for row in rows) / len(rows)
        yield "samples", f"{len(data.train):,} to train on, {sum(map(len, data.validation.values())):,} to validate"
        yield (
            "a sample",
            f"{data.lengths.mean():,.0f} tokens, about {labels:,.0f} labelled; at most {data.lengths.max():,}",
        )
        ranks = f"{self._ranks} rank{'s' * (self._ranks > 1)}"
        yield "a step", f"{fullest:,} samples, about {fullest * data.lengths.mean():,.0f} tokens, on {ranks}"
        warmup = f", {schedule.warmup_steps:,} of warm-up" if schedule.warmup_steps else ""
        yield "steps", f"{schedule.last_step:,} ({self._steps_an_epoch:,} an epoch{warmup})"
        yield "computed", f"{self._computed:.0%} of the tokens; the rest are shared, and computed once"
        larger = max(_SUGGESTED_GROUP_SIZE, 2 * self._options.group_size)
        grouped = order_of(self._options.model_copy(update={"group_size": larger}), data, self._ranks)
        saving = 1 - self._computed_share(self._first_steps(grouped))[0] / self._computed
        yield f"--group_size {larger}", f"would save {f'{saving:.0%} of those' if saving >= 0.02 else 'nothing'}"
        yield "a pack", f"up to {self.memory.max_pack_tokens:,} tokens, recomputing {self._recompute}"

    def _memory(self) -> Iterator[tuple[str, str]]:
        for name, size in vars(self._footprint).items():
            yield name, f"{size / GIB:.2f} GiB"
        verdict = "fits in" if self.memory.fits(self._pack, self._recompute) else "does not fit in"
        yield "total", f"{self._footprint.total / GIB:.2f} GiB: {verdict} {self.memory.capacity / GIB:.4g} GiB"


def dry_run(options: SftOptions, data: TrainingData, ranks: int) -> int:
    """Plans for GPUs, whether or not this machine has one, unless --use_cpu is given."""
    spec, device = data.encoder.spec, torch.device("cpu" if options.use_cpu else "cuda")
    model = empty_model(AutoConfig.from_pretrained(spec.folder)).to(training_dtype(spec, options))
    with torch.device("meta"):
        apply_tuning(model, options)
    capacity = capacity_bytes(device) if options.use_cpu or torch.cuda.is_available() else _ASSUMED_GPU_GIB * GIB
    order = order_of(options, data, ranks)
    family = family_of(spec.model_type)(model, spec)
    print(RunPlan(family, options, data, order, Schedule(options, order), ranks, device.type, capacity).describe())
    return 0
