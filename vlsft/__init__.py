"""Fine-tune and evaluate vision-language models on GUI navigation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlsft.evaluate.agent import Agent, NoAction, PastStep
    from vlsft.gui.actions import Action, Button, Direction, Kind, Reply
    from vlsft.gui.geometry import Point

__version__ = "0.1.0"

__all__ = ["Action", "Agent", "Button", "Direction", "Kind", "NoAction", "PastStep", "Point", "Reply"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, since `Agent` brings torch with it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    needs_model = name in ("Agent", "NoAction", "PastStep")
    return getattr(import_module("vlsft.evaluate.agent" if needs_model else "vlsft.gui.actions"), name)
