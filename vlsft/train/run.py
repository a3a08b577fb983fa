"""Setting up one rank of a training run."""

import functools
from collections import Counter
from contextlib import ExitStack
from typing import cast

from vlsft.console import say
from vlsft.data.sample import Screenshot
from vlsft.encoding.prepare import TrainingData
from vlsft.encoding.problems import write_skipped
from vlsft.model import devices
from vlsft.model.packed import PackedModel
from vlsft.model.ranks import join_ranks
from vlsft.model.runner import Runner
from vlsft.model.sight import FeatureCache
from vlsft.options.sft import SftOptions
from vlsft.runlog.liveness import marked_alive
from vlsft.runlog.writer import RunLog
from vlsft.train.checkpoint import Checkpoints, Progress
from vlsft.train.engine import start_engine
from vlsft.train.guards import Guards
from vlsft.train.loop import Loop
from vlsft.train.report import RunPlan
from vlsft.train.run_folder import open_run_folder
from vlsft.train.schedule import Schedule, order_of
from vlsft.train.signals import StopRequests
from vlsft.train.step import Stepper
from vlsft.train.together import on_first
from vlsft.train.trace import Trace
from vlsft.train.validation import Validation

TOWER_CACHE_GIB = 2.0


def train(options: SftOptions, data: TrainingData) -> int:
    """Returns the exit status."""
    ranks, spec = join_ranks(options.use_cpu, options.ddp_timeout), data.encoder.spec
    devices.keep_freed_memory(ranks.device)
    order = order_of(options, data, ranks.size)
    schedule = Schedule(options, order)
    validation = Validation(options, data, ranks)
    with ExitStack() as held:
        folder = held.enter_context(open_run_folder(options, ranks))
        if ranks.is_first:  # so that `vlsft logs` waits for a resumed run that is still loading
            held.enter_context(marked_alive(folder.path))
        checkpoints = Checkpoints(folder.path, options, data, ranks)
        if folder.resume_from:
            checkpoints.check_resume(folder.resume_from)

        with devices.out_of_memory_named("each GPU's share: use more ranks, --deepspeed zero3 or --tuner_type lora"):
            wrap = functools.partial(
                PackedModel, spec=spec, device=ranks.device, attn_impl=options.attn_impl, training=True
            )
            engine = start_engine(spec, options, ranks, wrap)
        progress = checkpoints.restore(engine, folder.resume_from) if folder.resume_from else Progress()
        progress.max_steps = schedule.max_steps

        packed, sharded = cast(PackedModel, engine.module), engine.stage == 3
        packed.sight.in_step |= sharded
        if not packed.sight.in_step:
            budget = TOWER_CACHE_GIB if options.tower_cache_gb is None else options.tower_cache_gb
            recurring = _recurring(data, several_epochs=schedule.last_step > order.steps_an_epoch)
            packed.sight.cache = FeatureCache(int(budget * devices.GIB), recurring)
        capacity = min(ranks.gather(devices.capacity_bytes(ranks.device)))
        plan = RunPlan(packed.family, options, data, order, schedule, ranks.size, ranks.device.type, capacity)
        runner = Runner(engine, packed, ranks, plan.memory.max_pack_tokens, sharded, options.dataloader_num_workers)
        if ranks.is_first:
            say(f"{plan.describe(packed.kernel_name)}\n\nWriting to {folder.path}")
        if skipped := on_first(ranks, lambda: write_skipped(data.skipped, folder.path), f"write to {folder.path}"):
            say(f"The skipped rows are listed in {skipped}")
        if folder.resume_from:
            say(f"Resuming from {folder.resume_from}")

        stop = held.enter_context(StopRequests())
        log = None
        if ranks.is_first:
            log = RunLog(
                folder.path,
                options,
                max_steps=schedule.max_steps,
                ranks=ranks.size,
                peak_flops=devices.peak_flops(ranks.device, packed.family.model.dtype),
                resumed=progress.log_state,
                history=progress.log_history,
            )
            held.enter_context(log)
        stepper = Stepper(options, data, order, schedule, plan.memory, engine, packed, runner, ranks, progress.step)
        trace = Trace(options.profile_steps, schedule.last_step, folder.path / "traces" / f"rank-{ranks.rank}.json")
        guards = Guards(options, progress.guard_state)
        loop = Loop(
            held.enter_context(stepper), validation, checkpoints, progress, guards, held.enter_context(trace), log
        )
        status = loop.run(stop)
        say(plan.compare_with_peak(devices.peak_memory_gib(ranks.device)))
        return status


def _recurring(data: TrainingData, several_epochs: bool) -> set[Screenshot]:
    """The screenshots whose features are worth keeping."""
    uses = Counter(screenshot for sample in data.train for screenshot in sample.screenshots)
    validated = {shot for samples in data.validation.values() for sample in samples for shot in sample.screenshots}
    return validated | {screenshot for screenshot, count in uses.items() if several_epochs or count > 1}
