"""Whether a run finished, was stopped, is running or has stalled, and the evidence."""

from itertools import pairwise
from statistics import median

from vlsft.runlog.lines import format_time, number, parse_time
from vlsft.runlog.liveness import is_resuming, writer_died
from vlsft.runlog.reader import Run
from vlsft.runlog.sources import read_run_options

# A first evaluation, or a large save to a slow disk, comes with no earlier gap to judge it by.
LEAST_PATIENCE_S = 600


def status_of(run: Run, now: float) -> tuple[str, str]:
    if run.is_trainer_state:
        if run.totals or (run.max_steps and run.steps >= run.max_steps):
            return "finished", "it reached its last step"
        return "unknown", "a checkpoint's state does not say what happened next"
    if is_resuming(run.path):
        return "running", "it is starting again"
    if run.ending and (reason := run.ending.get("stop_reason")):
        return "stopped", str(reason)
    if run.totals:
        return "finished", "it has its train line"
    if run.ending:
        return "stopped", "it has a summary record but no train line, as after an error"
    if writer_died(run.path.parent):
        return "stalled", "its process is gone"
    silence, patience = now - run.path.stat().st_mtime, _patience(run)
    if silence > patience:
        return "stalled", f"no line for {format_time(silence)}, and one was due within {format_time(patience)}"
    return "running", f"its last line is {format_time(silence)} old"


def _patience(run: Run) -> float:
    """Ten usual gaps between lines, or three times the longest recent gap or evaluation."""
    times = [time for line in run.recent_lines if (time := parse_time(line.get("elapsed_time"))) is not None]
    gaps = [after - before for before, after in pairwise(times)] or [0]
    evaluations = [seconds for _, seconds in run.evaluated("eval_runtime")]
    usual: float = median(gaps)
    if run.steps == 1 and times:  # the first step is logged at once, and the next after --logging_steps
        interval = number((read_run_options(run.path) or {}).get("logging_steps")) or 1
        usual = times[-1] * (interval if interval >= 1 else interval * (run.max_steps or 1))
    return max(LEAST_PATIENCE_S, 10 * usual, 3 * max(gaps), 3 * max(evaluations, default=0))
