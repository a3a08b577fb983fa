"""Options of `vlsft demo`, and of the drawer of labelled screens."""

from vlsft.options.base import Options, flag


class _Drawn(Options):
    blank: bool = flag(False, "The control: the same tasks and answers, with every screenshot blank.")
    seed: int = flag(0, "Seeds everything that is random.", ge=0, lt=2**31)


class DemoOptions(_Drawn):
    """Build a small Qwen2.5-VL, draw phone screens, train on them and score the result. Nothing is downloaded."""

    output_dir: str | None = flag(None, "A new or empty folder. By default output/demo, then output/demo-2 and so on.")
    episodes: int = flag(1200, "Training episodes to draw, of two or three steps each.", ge=1)
    held_out_episodes: int = flag(100, "Episodes to draw for scoring.", ge=1)
    max_steps: int = flag(800, "Optimizer steps.", ge=1)


class LabelScreenOptions(_Drawn):
    """Draw screens whose buttons must be found by reading their labels."""

    output_dir: str = flag(..., "A new or empty folder.")
    screens: int = flag(400, "Training screens, of six rows each.", ge=1)
    held_out_screens: int = flag(25, "Screens to draw for scoring.", ge=1)
