"""Replies from a model in this process, on one rank or on each of several."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from vlsft.data.sample import Sample
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.row import Row
from vlsft.evaluate.folder import open_folder
from vlsft.evaluate.job import Job
from vlsft.evaluate.outcome import Response, prompt_of
from vlsft.evaluate.run import Result, by_group, collect, conclude, still_waiting
from vlsft.model.load import adapter_folders, load_model, weights_dtype
from vlsft.model.ranks import Ranks, join_ranks
from vlsft.model.runner import Runner
from vlsft.options.eval import GenerationOptions


class LocalModel:
    def __init__(self, options: GenerationOptions, encoder: Encoder, ranks: Ranks) -> None:
        self._options, self._encoder, self._ranks = options, encoder, ranks
        self._runner = Runner.of(load_model(encoder.spec, options, ranks.device), ranks, options)

    def generate(self, rows: Iterator[Row]) -> Iterator[tuple[int, Response]]:
        """Each row's index and reply, as they finish."""
        options, encoder = self._options, self._encoder
        finished = self._runner.generate(
            rows, encoder.spec.stop_token_ids, options.max_new_tokens, options.max_batch_size
        )
        for index, ids, stopped in finished:
            yield index, Response(encoder.decode(ids), cut_off=not stopped)

    def responses(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Response]]:
        rows = (self._encoder.encode_prompt(prompt_of(sample)) for sample in samples)
        return ((samples[index], response) for index, response in self.generate(rows))

    def own_share(self, samples: Sequence[Sample]) -> list[Sample]:
        """Each episode or screenshot goes whole to the rank that has the fewest tokens so far."""
        groups = by_group(samples)
        if self._ranks.size == 1:
            return [sample for group in groups for sample in group]
        lengths = dict(zip(map(id, samples), self._encoder.lengths(samples).tolist(), strict=True))
        loads, share = [0] * self._ranks.size, []
        for group in groups:
            rank = loads.index(min(loads))
            loads[rank] += sum(lengths[id(sample)] for sample in group)
            if rank == self._ranks.rank:
                share += group
        return share

    def measure(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """Collective. Loss and token accuracy of each dataset, and over all labelled tokens."""
        datasets: dict[str, list[Sample]] = {}
        for group in by_group(samples):
            for sample in group:
                datasets.setdefault(sample.dataset, []).append(sample)
        parts = {name: self._runner.measure(members, self._encoder) for name, members in datasets.items()}

        def figures(*measured: Any) -> dict[str, float]:
            tokens = sum(part.label_tokens for part in measured)
            return {
                "eval_loss": sum(part.loss * part.label_tokens for part in measured) / tokens,
                "eval_token_acc": sum(part.token_acc * part.label_tokens for part in measured) / tokens,
            }

        return {"total": figures(*parts.values()), "by_dataset": {name: figures(part) for name, part in parts.items()}}


def evaluate_local(job: Job) -> Result | None:
    """Runs on every rank. The first one gets the result."""
    assert job.encoder is not None
    options = job.options
    ranks = join_ranks(options.use_cpu, options.ddp_timeout)
    with ExitStack() as held:
        folder, responses = None, {}
        if ranks.is_first:
            settings = _model_settings(options, job.encoder) | job.settings()
            folder = held.enter_context(open_folder(options.output_dir, settings))
            responses = folder.replies_so_far()
        folder, responses = ranks.broadcast((folder, responses))
        assert folder is not None
        waiting, measured = still_waiting(job, responses), folder.measured
        if waiting or measured is None:
            model = LocalModel(options, job.encoder, ranks)
            if measured is None:
                measured = model.measure(job.samples)
                if ranks.is_first:
                    folder.keep_measured(measured)
            share = model.own_share(waiting)
            for part in ranks.gather(collect(job, folder, model.responses(share), len(share), ranks.rank)):
                responses |= part
        return conclude(job, folder, responses, measured) if ranks.is_first else None


def _model_settings(options: GenerationOptions, encoder: Encoder) -> dict[str, Any]:
    """Hashing the weights would take minutes, so size and time of change stand for them."""
    folders = [encoder.spec.fetch_weights(), *adapter_folders(encoder.spec, options)]
    files = [
        path for folder in folders for name in ("*.safetensors", "*config.json") for path in sorted(folder.glob(name))
    ]
    return {
        "model": [[str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in files],
        "torch_dtype": str(weights_dtype(encoder.spec, options)),
        "max_new_tokens": options.max_new_tokens,
    }
