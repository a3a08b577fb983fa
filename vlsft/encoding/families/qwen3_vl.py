"""Qwen3-VL (dense). Its tokens and positions follow Qwen2.5-VL's rules, at the 32 pixels that its config gives."""

from vlsft.encoding.families.qwen2_5_vl import Qwen25VL


class Qwen3VL(Qwen25VL):
    model_type = "qwen3_vl"
    title = "Qwen3-VL (dense)"
    frame = "norm1000"
