"""What a model's tensors are called in files, and whether a folder holds exactly those."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, PretrainedConfig, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from vlsft.encoding.files import read_json
from vlsft.errors import UserError

MODEL_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
ADAPTER_FILE = "adapter_model.safetensors"

Shapes = dict[str, tuple[int, ...]]


def full_shape(tensor: Tensor) -> torch.Size:
    """Also of a parameter that ZeRO-3 has spread over the ranks, whose own shape is then (0,)."""
    return torch.Size(getattr(tensor, "ds_shape", tensor.shape))


def empty_model(config: PretrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        return AutoModelForImageTextToText.from_config(config)


def distinct_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The state dict, with a tied tensor under its first name only."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def published_names(config: PretrainedConfig) -> dict[str, str]:
    """From each name in memory to the one in the published files, which every transformers and vLLM can read."""
    model = empty_model(config)
    markers = {name: torch.tensor(index) for index, name in enumerate(model.state_dict())}
    names = list(markers)
    return {names[int(index)]: published for published, index in revert_weight_conversion(model, markers).items()}


def model_files(folder: Path) -> list[Path]:
    if (folder / MODEL_FILE).exists():
        return [folder / MODEL_FILE]
    weight_map = read_json(folder / INDEX_FILE).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise UserError(f"{folder} holds no weights: it needs {MODEL_FILE}, or {INDEX_FILE} and the files listed there")
    return [folder / name for name in sorted(set(weight_map.values()))]


def read_shapes(files: Iterable[Path]) -> Shapes:
    shapes: Shapes = {}
    for path in files:
        try:
            with safe_open(path, "pt") as file:
                shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing, cut short or damaged: {error}") from None
    return shapes


def check_model_files(folder: Path, config: PretrainedConfig) -> None:
    """transformers would only warn, and leave the tensors that it misses at random values."""
    in_memory = {published: name for name, published in published_names(config).items()}
    found = {in_memory.get(name, name): shape for name, shape in read_shapes(model_files(folder)).items()}
    model = empty_model(config)
    tied_copies = {name: tensor for name, tensor in model.state_dict().items() if name in found}
    check_shapes(folder, found, distinct_tensors(model) | tied_copies)


def check_shapes(folder: Path, found: Shapes, expected: Mapping[str, Tensor]) -> None:
    faults = {
        "missing": [name for name in expected if name not in found],
        "not part of the model": [name for name in found if name not in expected],
        "of another shape": [
            f"{name} is {list(found[name])}, not {list(tensor.shape)}"
            for name, tensor in expected.items()
            if name in found and found[name] != tuple(tensor.shape)
        ],
    }
    lines = [
        f"\n  {len(names)} {fault}: {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}"
        for fault, names in faults.items()
        if names
    ]
    if lines:
        raise UserError(f"the tensors in {folder} do not fit the model:{''.join(lines)}")
