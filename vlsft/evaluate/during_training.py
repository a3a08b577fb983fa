"""Action metrics for the eval lines of a training run."""

from collections.abc import Sequence

from vlsft.data.convention import Convention
from vlsft.data.sample import Sample
from vlsft.encoding.encoder import Encoder
from vlsft.evaluate.outcome import Response, reader_for, score_all
from vlsft.evaluate.summary import protocols_in, share, tally
from vlsft.gui.scoring import STRICT


def action_metrics(
    samples: Sequence[Sample], replies: Sequence[str], encoder: Encoder, convention: Convention
) -> dict[str, float]:
    """The figures of `vlsft eval`, under strict unless the name says otherwise. Higher is better in all.

    A figure that no sample bears on is left out.
    """
    reader = reader_for(samples, convention, encoder.resize)
    outcomes = score_all(samples, map(Response, replies), reader)
    strict = tally(outcomes, STRICT.name)
    metrics = {
        "step_acc": strict["step_accuracy"],
        "type_acc": strict["type_accuracy"],
        "grounding_acc": strict["grounding_accuracy"],
        "episode_acc": strict["episode_success"],
        "parse_rate": share(outcome.error is None for outcome in outcomes if outcome.verdicts),
        "text_acc": share(outcome.same_text for outcome in outcomes if not outcome.verdicts),
    }
    for name in protocols_in(outcomes):
        if name != STRICT.name:
            metrics[f"{name}_step_acc"] = tally(outcomes, name)["step_accuracy"]
    return {name: value for name, value in metrics.items() if value is not None}
