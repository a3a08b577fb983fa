"""Running the model without gradients: the loss of samples, and greedy replies."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from vlsft.batching.loader import Loader
from vlsft.batching.pack import Pack, build_pack, filler_pack
from vlsft.batching.plan import Round, plan_rounds
from vlsft.data.sample import Sample
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.spec import ModelSpec
from vlsft.model.devices import PACK_TOKENS, keep_freed_memory, out_of_memory_named
from vlsft.model.generate import Answer, Batch, Question
from vlsft.model.loss import Tally, tally_rows
from vlsft.model.packed import Output, PackedModel, Pass, Remember
from vlsft.model.ranks import Ranks
from vlsft.options.model import ModelOptions

T = TypeVar("T")

DEFAULT_BATCH_SIZE = 64
_PACKS_A_BATCH = 8  # bounds the cache of keys and values
_SAMPLES_A_PLAN = 128  # for each rank


class Runner:
    """`forward` calls `packed`, through the engine where there is one. Sharded weights keep the ranks in step."""

    def __init__(
        self,
        forward: Callable[[Pack, Pass], Output],
        packed: PackedModel,
        ranks: Ranks,
        max_pack_tokens: int,
        sharded: bool = False,
        threads: int | None = None,
    ):
        self.max_pack_tokens = max_pack_tokens
        self._forward, self._packed, self._ranks, self._sharded = forward, packed, ranks, sharded
        self._threads = threads or _spare_cores(ranks.device)

    @classmethod
    def of(cls, model: Any, spec: ModelSpec, ranks: Ranks, options: ModelOptions) -> "Runner":
        keep_freed_memory(ranks.device)
        packed = PackedModel(model, spec, ranks.device, options.attn_impl).eval()
        return cls(packed, packed, ranks, options.max_pack_tokens or PACK_TOKENS[ranks.device.type].most)

    def load(self, packs: Iterable[tuple[Pack, T]]) -> Loader[T]:
        return Loader(packs, self._packed.sight.read_pixels, self._threads)

    def plan(self, samples: Sequence[Sample], encoder: Encoder) -> list[Round]:
        rows = [encoder.encode(sample) for sample in samples]
        return plan_rounds(rows, self._ranks.size, self.max_pack_tokens, self._packed.costs)

    def measure(self, samples: Sequence[Sample], encoder: Encoder) -> Tally:
        """Collective: all ranks pass the same samples, and get the same sums."""
        size = _SAMPLES_A_PLAN * self._ranks.size
        rounds = (round for at in range(0, len(samples), size) for round in self.plan(samples[at : at + size], encoder))
        total = Tally()
        with self.load((build_pack(round.trees[self._ranks.rank]), round) for round in rounds) as loader:
            for pack, round in loader:
                scores = self._infer(pack, Pass(round.has_pictures, round.labels)).scores
                total = sum(tally_rows(pack, scores), total)
        return sum(self._ranks.gather(total), Tally())

    def generate(
        self,
        questions: Iterable[Question],
        stop_ids: Collection[int],
        max_new_tokens: int,
        max_batch_size: int | None = None,
    ) -> Iterator[Answer]:
        """This rank's own questions, answered in the order in which they finish."""
        batches = (
            Batch(members, max_new_tokens, self.max_pack_tokens, self._packed.costs)
            for members in self._batches(questions, max_new_tokens, max_batch_size or DEFAULT_BATCH_SIZE)
        )
        with self.load((pack, batch) for batch in batches for pack in batch.packs) as loader:
            for pack, batch in loader:
                batch.read(pack, self._run)
                if pack is batch.packs[-1]:
                    yield from batch.decode(self._run, stop_ids)
        while self._sharded and (how := self._agree(None, None)):
            self._infer(filler_pack(), how)

    def _batches(
        self, questions: Iterable[Question], max_new_tokens: int, most: int
    ) -> Iterator[list[tuple[int, Question]]]:
        batch: list[tuple[int, Question]] = []
        tokens = 0
        for index, question in enumerate(questions):
            own = len(question.prompt) + max_new_tokens
            if batch and (len(batch) == most or tokens + own > _PACKS_A_BATCH * self.max_pack_tokens):
                yield batch
                batch, tokens = [], 0
            batch.append((index, question))
            tokens += own
        if batch:
            yield batch

    def _run(self, pack: Pack, remember: Remember | None) -> Output:
        how = self._agree(pack, remember)
        assert how is not None
        return self._infer(pack, how)

    def _agree(self, pack: Pack | None, remember: Remember | None) -> Pass | None:
        """A pass that suits every rank's next pack, or None once no rank has one."""
        own = pack and (bool(pack.pictures), len(pack.targets))
        needs = [need for need in (self._ranks.gather(own) if self._sharded else [own]) if need]
        if not needs:
            return None
        has_pictures, labels = map(max, zip(*needs, strict=True))
        return Pass(has_pictures, labels, wants_logits=True, remember=remember)

    def _infer(self, pack: Pack, how: Pass) -> Output:
        with torch.no_grad(), out_of_memory_named("--max_pack_tokens, --max_pixels or the batch of replies"):
            return self._forward(pack, how)


def _spare_cores(device: torch.device) -> int:
    """On a CPU the model needs the cores, and one thread keeps well ahead of it."""
    share = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(max(share - 1, 1), 4) if device.type == "cuda" else 1
