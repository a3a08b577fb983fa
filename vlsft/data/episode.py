"""What a dataset template reads: typed actions, in pixels of the source screenshot."""

from dataclasses import dataclass

from vlsft.data.sample import Origin, Screenshot
from vlsft.gui.actions import Target
from vlsft.gui.frames import Frame


@dataclass(frozen=True, slots=True)
class Step:
    id: str  # the dataset's own, else EPISODE/STEP, else the record number
    origin: Origin
    screenshot: Screenshot
    target: Target
    instruction: str | None = None  # what to do at this step alone
    thought: str | None = None
    history: tuple[str, ...] | None = None  # the earlier steps in the dataset's words, where it has them
    labelled: bool = True  # a step flagged as wrong is only history for the later ones
    # Without its image or a stated size, a step can be scored only in frames that need no size to convert to.
    usable_frames: tuple[Frame, ...] | None = None
    goal: str | None = None  # as this step's record words it, which may differ from the first step's


@dataclass(frozen=True, slots=True)
class Episode:
    id: str  # a lone target has the path of its screenshot
    goal: str | None  # without one, each step stands alone under its instruction
    steps: tuple[Step, ...]
