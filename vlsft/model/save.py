"""The files of a saved model or adapter, in a form that transformers 4 and 5 and peft all read."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from peft import PeftModel, get_peft_model_state_dict
from torch import Tensor
from transformers import PreTrainedModel

from vlsft.data.convention import Convention
from vlsft.encoding.files import is_hub_name, read_json, write_json
from vlsft.encoding.spec import ModelSpec
from vlsft.model.tensor_files import byte_size, split_by_size
from vlsft.model.weights import ADAPTER_FILE, INDEX_FILE, MODEL_FILE, distinct_tensors, published_names

WeightFiles = dict[str, dict[str, Tensor]]


def weight_files(model: PreTrainedModel | PeftModel, max_shard_bytes: int) -> WeightFiles:
    """Each file's name, and the model's own tensors under the names that they have in it."""
    if isinstance(model, PeftModel):
        state = model.state_dict(keep_vars=True)
        return {ADAPTER_FILE: get_peft_model_state_dict(model, state, save_embedding_layers=False)}
    names = published_names(model.config)
    shards = split_by_size({names[name]: tensor for name, tensor in distinct_tensors(model).items()}, max_shard_bytes)
    if len(shards) == 1:
        return {MODEL_FILE: shards[0]}
    return {f"model-{number:05}-of-{len(shards):05}.safetensors": shard for number, shard in enumerate(shards, 1)}


def write_companions(
    folder: Path, model: PreTrainedModel | PeftModel, files: WeightFiles, spec: ModelSpec, convention: Convention
) -> None:
    """Everything that loading needs besides the weights."""
    spec.write_processor(folder, convention)
    generation = read_json(spec.folder / "generation_config.json")
    write_json(folder / "generation_config.json", generation | {"eos_token_id": list(spec.stop_token_ids)})
    if isinstance(model, PeftModel):
        write_json(folder / "adapter_config.json", _adapter_config(model, spec))
        return
    write_json(folder / "config.json", _model_config(model, spec))
    if len(files) > 1:
        size = sum(byte_size(tensor) for tensors in files.values() for tensor in tensors.values())
        weight_map = {name: file for file, tensors in files.items() for name in tensors}
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": size}, "weight_map": weight_map})


def _adapter_config(model: PeftModel, spec: ModelSpec) -> dict[str, Any]:
    settings = model.active_peft_config.to_dict()
    return {key: sorted(value) if isinstance(value, set) else value for key, value in settings.items()} | {
        "base_model_name_or_path": spec.name,
        "revision": spec.folder.name if is_hub_name(spec.name) else None,
        "inference_mode": True,
    }


def _model_config(model: PreTrainedModel, spec: ModelSpec) -> dict[str, Any]:
    """The base's own file. A config that transformers 5 wrote also gets the spellings that 4 needs."""
    config = deepcopy(spec.config)
    text_config = config.get("text_config") or config
    dtype = str(model.dtype).removeprefix("torch.")
    config["torch_dtype"] = dtype
    for section in (config, *(value for value in config.values() if isinstance(value, dict))):
        section.update({key: dtype for key in ("dtype", "torch_dtype") if key in section})
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    config["tie_word_embeddings"] = text_config["tie_word_embeddings"] = tied
    if rope := dict(text_config.get("rope_parameters") or {}):
        text_config["rope_theta"] = rope.pop("rope_theta")
        text_config["rope_scaling"] = None if rope == {"rope_type": "default"} else rope
    return config
