"""Replies from a model in this process, on one rank or on each of several."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from vlsft.data.sample import Sample
from vlsft.encoding.encoder import Encoder
from vlsft.evaluate.folder import open_folder
from vlsft.evaluate.job import Job
from vlsft.evaluate.outcome import Labels, Response, prompt_of
from vlsft.evaluate.run import Result, by_group, collect, conclude, still_waiting
from vlsft.model.generate import Question
from vlsft.model.load import adapter_folders, load_model, weights_dtype
from vlsft.model.ranks import Ranks, join_ranks
from vlsft.model.runner import Runner
from vlsft.options.eval import GenerationOptions


class LocalModel:
    def __init__(self, options: GenerationOptions, encoder: Encoder, ranks: Ranks) -> None:
        self._options, self._encoder, self._ranks = options, encoder, ranks
        self._runner = Runner.of(load_model(encoder.spec, options, ranks.device), encoder.spec, ranks, options)

    def generate(self, questions: Iterable[Question]) -> Iterator[tuple[int, Response]]:
        """Each question's index and reply, as they finish."""
        options, encoder = self._options, self._encoder
        stop_ids = encoder.spec.stop_token_ids
        for answer in self._runner.generate(questions, stop_ids, options.max_new_tokens, options.max_batch_size):
            labels = Labels(answer.tally.label_tokens, answer.tally.correct, answer.tally.loss_sum)
            yield answer.index, Response(encoder.decode(answer.ids), not answer.stopped, labels)

    def responses(self, samples: Sequence[Sample], *, with_loss: bool) -> Iterator[tuple[Sample, Response]]:
        encoder = self._encoder
        questions = (
            Question(encoder.encode_prompt(prompt_of(sample)), encoder.encode(sample) if with_loss else None)
            for sample in samples
        )
        return ((samples[index], response) for index, response in self.generate(questions))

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
        if waiting := still_waiting(job, responses):
            model = LocalModel(options, job.encoder, ranks)
            share = model.own_share(waiting)
            own = collect(job, folder, model.responses(share, with_loss=True), len(share), ranks.rank)
            for part in ranks.gather(own):
                responses |= part
        return conclude(job, folder, responses) if ranks.is_first else None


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
