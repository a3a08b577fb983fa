"""The eval lines of a run: loss and token accuracy and, if asked for, the actions of generated replies."""

import math
import time
from collections.abc import Sequence

from vlsft.data.sample import Sample
from vlsft.encoding.prepare import TrainingData
from vlsft.errors import UserError
from vlsft.evaluate.during_training import action_metrics
from vlsft.evaluate.outcome import prompt_of
from vlsft.model.generate import Question
from vlsft.model.loss import Tally
from vlsft.model.ranks import Ranks
from vlsft.model.runner import Runner
from vlsft.options.sft import SftOptions


class Validation:
    def __init__(self, options: SftOptions, data: TrainingData, ranks: Ranks):
        self._options, self._data, self._ranks = options, data, ranks
        self.best_key = "eval_" + options.metric_for_best_model.removeprefix("eval_")
        if data.validation:
            self._check_best_key()

    def run(self, runner: Runner) -> dict[str, float]:
        """Collective."""
        started, sets = time.perf_counter(), self._data.validation
        results = {name: self._run_set(runner, samples) for name, samples in sets.items()}
        metrics = self._metrics(results)
        seconds, count = time.perf_counter() - started, sum(map(len, sets.values()))
        batch = (self._options.per_device_eval_batch_size or 1) * self._ranks.size
        speed = {
            "eval_runtime": seconds,
            "eval_samples_per_second": count / seconds,
            "eval_steps_per_second": math.ceil(count / batch) / seconds,
        }
        return {key: metrics[key] for key in ("eval_loss", "eval_token_acc")} | speed | metrics

    def beats(self, metric: float, best: float | None) -> bool:
        sign = 1 if self._options.greater_is_better else -1
        return math.isfinite(metric) and (best is None or sign * metric > sign * best)

    def _run_set(self, runner: Runner, samples: Sequence[Sample]) -> tuple[Tally, list[str]]:
        encoder, options, ranks = self._data.encoder, self._options, self._ranks
        if not options.predict_with_generate:
            return runner.measure(samples, encoder), []
        start, end = (len(samples) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        questions = (Question(encoder.encode_prompt(prompt_of(one)), encoder.encode(one)) for one in samples[start:end])
        own = runner.generate(
            questions, encoder.spec.stop_token_ids, options.max_new_tokens, options.per_device_eval_batch_size
        )
        answers = [answer for part in ranks.gather(sorted(own, key=lambda answer: answer.index)) for answer in part]
        return sum((answer.tally for answer in answers), Tally()), [encoder.decode(answer.ids) for answer in answers]

    def _metrics(self, results: dict[str, tuple[Tally, list[str]]]) -> dict[str, float]:
        """Over all sets, and then of each where there are several."""
        parts = {"eval_": list(results)} | {f"eval_{name}_": [name] for name in results if len(results) > 1}
        metrics: dict[str, float] = {}
        for prefix, names in parts.items():
            tally = sum((results[name][0] for name in names), Tally())
            figures = {"loss": tally.loss, "token_acc": tally.token_acc}
            if self._options.predict_with_generate:
                samples = [sample for name in names for sample in self._data.validation[name]]
                replies = [reply for name in names for reply in results[name][1]]
                figures |= action_metrics(samples, replies, self._data.encoder, self._data.convention)
            metrics |= {prefix + name: value for name, value in figures.items()}
        return metrics

    def _check_best_key(self) -> None:
        """Scoring empty replies finds a misspelt metric, or answers that cannot be scored, before the first step."""
        known = self._metrics(
            {name: (Tally(label_tokens=1), [""] * len(samples)) for name, samples in self._data.validation.items()}
        )
        if self.best_key not in known:
            hint = "" if self._options.predict_with_generate else ". Action metrics need --predict_with_generate true"
            names = ", ".join(key.removeprefix("eval_") for key in known)
            raise UserError(f"--metric_for_best_model {self._options.metric_for_best_model} is none of {names}{hint}")
