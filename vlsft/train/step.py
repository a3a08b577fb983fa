"""One optimizer step: its packs forward and backward, then the update."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vlsft.batching.pack import Pack, build_pack
from vlsft.data.sample import Sample
from vlsft.encoding.prepare import TrainingData
from vlsft.model.devices import memory_details, out_of_memory_named, peak_memory_gib
from vlsft.model.loss import Tally, tally_rows
from vlsft.model.packed import PackedModel, Pass
from vlsft.model.ranks import Ranks
from vlsft.model.runner import Runner
from vlsft.options.sft import SftOptions
from vlsft.runlog.record import SampleLoss, StepRecord
from vlsft.train.engine import Engine
from vlsft.train.memory import MemoryPlan
from vlsft.train.order import Order
from vlsft.train.schedule import Schedule
from vlsft.train.signals import StopRequests

MEMORY_SETTINGS = (
    "--max_pack_tokens or --max_pixels, or try --recompute_layers all, --deepspeed zero3 or --tuner_type lora"
)


class _Turn(NamedTuple):
    """What comes with each pack of a step."""

    how: Pass
    samples: list[Sample]  # of the whole step
    tokens: int
    label_tokens: int
    packs: int


class _Share(NamedTuple):
    """One rank's part of a step."""

    tallies: dict[int, Tally]  # by the sample's place in the step
    computed_tokens: int
    flops: float
    waited_s: float
    memory_gib: float
    signal: str | None


@dataclass
class Stepper:
    """Open it for the steps after `done`. All ranks call `take` together, and get the same losses."""

    options: SftOptions
    data: TrainingData
    order: Order
    schedule: Schedule
    memory: MemoryPlan
    engine: Engine
    packed: PackedModel
    runner: Runner
    ranks: Ranks
    done: int

    def __enter__(self) -> Self:
        self._loader = self.runner.load(self._turns(self.done + 1))
        return self

    def __exit__(self, *_: object) -> None:
        self._loader.__exit__()

    def take(self, stop: StopRequests) -> tuple[StepRecord, str | None]:
        """The step's record, and the signal that any rank has received."""
        started, self._loader.waited_s = time.perf_counter(), 0.0
        # Dropout then needs no stored state to resume.
        torch.manual_seed(
            int(np.random.SeedSequence([self.options.seed, self.done, self.ranks.rank]).generate_state(1)[0])
        )
        first = next(self._loader)
        turn = first[1]
        scored: list[tuple[Pack, Tensor]] = []
        flops = 0.0
        with out_of_memory_named(MEMORY_SETTINGS):
            for pack, own in itertools.chain([first], itertools.islice(self._loader, turn.packs - 1)):
                scores = self.engine(pack, own.how).scores
                loss = scores[:, 0].sum() + self.options.z_loss * scores[:, 1].sum()
                # The mean is over the whole step's labels, and DeepSpeed averages the ranks.
                self.engine.backward(loss * (self.ranks.size / turn.label_tokens))
                flops += self.packed.work.of_pack(pack, self.packed.sight.seen)
                pack.pixels.clear()
                scored.append((pack, scores.detach()))
            shares = self.ranks.gather(self._share(scored, flops, stop.reason))
            tallies = {place: tally for share in shares for place, tally in share.tallies.items()}
            total = sum((tallies[place] for place in sorted(tallies)), Tally())
            factor = self.schedule.rate_factor(self.done)
            grad_norm, applied = self.engine.step(factor, skip=not math.isfinite(total.loss))
        self.done += 1
        z_loss = {"z_loss": self.options.z_loss * total.z_loss_sum / total.label_tokens} if self.options.z_loss else {}
        record = StepRecord(
            step=self.done,
            epoch=self.order.epoch(self.done),
            loss=total.loss,
            grad_norm=grad_norm,
            learning_rate=self.options.learning_rate * self.schedule.rate_factor(self.done),
            applied=applied,
            samples=[
                SampleLoss(sample.id, sample.dataset, tallies[place].loss_sum, tallies[place].label_tokens)
                for place, sample in enumerate(turn.samples)
            ],
            correct_tokens=total.correct,
            label_tokens=total.label_tokens,
            tokens=turn.tokens,
            computed_tokens=sum(share.computed_tokens for share in shares),
            flops=sum(share.flops for share in shares),
            seconds=time.perf_counter() - started,
            data_wait_s=max(share.waited_s for share in shares),
            memory_gib=max(peak_memory_gib(self.ranks.device), *(share.memory_gib for share in shares)),
            extras=z_loss | memory_details(self.ranks.device),
        )
        return record, next((share.signal for share in shares if share.signal), None)

    def _share(self, scored: list[tuple[Pack, Tensor]], flops: float, signal: str | None) -> _Share:
        tallies = {
            place: tally
            for pack, scores in scored
            for place, tally in zip(pack.tree.order, tally_rows(pack, scores), strict=True)
        }
        computed = sum(pack.tree.computed_tokens for pack, _ in scored)
        return _Share(tallies, computed, flops, self._loader.waited_s, peak_memory_gib(self.ranks.device), signal)

    def _turns(self, first_step: int) -> Iterator[tuple[Pack, _Turn]]:
        """Runs ahead, in the loader's thread. Every rank makes the same plan, so none has to be sent."""
        for step in range(first_step, self.schedule.last_step + 1):
            samples = [self.data.train[index] for index in self.order.samples(step)]
            rounds = self.runner.plan(samples, self.data.encoder)
            rows = [row for round in rounds for tree in round.trees for row in tree.rows]
            totals = sum(map(len, rows)), sum(int(row.labelled[1:].sum()) for row in rows), len(rounds)
            for round in rounds:
                how = Pass(round.has_pictures, round.labels, self.memory.recompute_for(round.load))
                yield build_pack(round.trees[self.ranks.rank]), _Turn(how, samples, *totals)
