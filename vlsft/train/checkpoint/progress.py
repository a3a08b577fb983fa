"""Where a run stands. The data order and the random state follow from the step, so neither is stored."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vlsft.encoding.files import read_json, write_json
from vlsft.options.sft import SftOptions
from vlsft.options.sft_parts import steps_in

_OWN_FILE = "progress.json"
_TRANSFORMERS_FILE = "trainer_state.json"


@dataclass
class Progress:
    """Only the first rank's is saved, and every rank gets it back."""

    step: int = 0
    max_steps: int = 0
    epoch: float = 0.0
    tokens: int = 0
    flops: float = 0.0
    label_tokens: dict[str, int] = field(default_factory=dict)  # by dataset
    best_metric: float | None = None  # of the steps that were saved
    best_step: int | None = None
    best_evaluated: float | None = None  # of all steps, for the early stop
    log_state: dict[str, Any] | None = None
    guard_state: dict[str, Any] | None = None
    log_history: list[dict[str, Any]] = field(default_factory=list)

    def write(self, folder: Path, options: SftOptions, best: Path | None) -> None:
        write_json(folder / _OWN_FILE, {key: value for key, value in asdict(self).items() if key != "log_history"})
        trainer_state: dict[str, Any] = {
            "best_global_step": self.best_step,
            "best_metric": self.best_metric,
            "best_model_checkpoint": best and str(best),
            "epoch": self.epoch,
            "eval_steps": steps_in(options.eval_steps, self.max_steps),
            "global_step": self.step,
            "is_hyper_param_search": False,
            "is_local_process_zero": True,
            "is_world_process_zero": True,
            "log_history": self.log_history,
            "logging_steps": steps_in(options.logging_steps, self.max_steps),
            "max_steps": self.max_steps,
            "num_input_tokens_seen": self.tokens,
            "num_train_epochs": options.num_train_epochs,
            "save_steps": steps_in(options.save_steps, self.max_steps),
            "stateful_callbacks": {},
            "total_flos": self.flops,
            "train_batch_size": options.per_device_train_batch_size,
            "trial_name": None,
            "trial_params": None,
        }
        write_json(folder / _TRANSFORMERS_FILE, trainer_state)

    @classmethod
    def read(cls, folder: Path) -> "Progress":
        return cls(**read_json(folder / _OWN_FILE), log_history=read_json(folder / _TRANSFORMERS_FILE)["log_history"])
