"""What differs between model families: the names of their parts, and how they see a picture."""

from vlsft.model.families.base import Family
from vlsft.model.families.qwen2_5_vl import Qwen25VL
from vlsft.model.families.qwen3_vl import Qwen3VL
from vlsft.model.families.smolvlm import SmolVLM

_FAMILIES: dict[str, type[Family]] = {"qwen2_5_vl": Qwen25VL, "qwen3_vl": Qwen3VL, "idefics3": SmolVLM}


def family_of(model_type: str) -> type[Family]:
    return _FAMILIES[model_type]
