"""Load a model and its adapters. Every tensor must find its place, and every place its tensor."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedModel
from transformers.utils.logging import disable_progress_bar

from vlsft.encoding.files import WEIGHT_FILES, download, find_folder, is_hub_name, read_json
from vlsft.encoding.spec import ModelSpec
from vlsft.errors import UserError
from vlsft.model.weights import ADAPTER_FILE, check_model_files, check_shapes, published_names, read_shapes
from vlsft.options.model import ModelOptions

if TYPE_CHECKING:  # peft is slow to import, and a whole model needs none of it
    from peft import PeftModel

PEFT_PREFIX = "base_model.model."


def load_model(spec: ModelSpec, options: ModelOptions, device: torch.device) -> PreTrainedModel:
    """The model for inference. The last adapter stays unmerged, so that it computes what it did in training."""
    model = load_base(spec, weights_dtype(spec, options), device)
    if adapters := adapter_folders(spec, options):
        attach_adapters(model, adapters)  # peft changes the model in place
    return model.eval()


def load_base(spec: ModelSpec, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    """On a CPU, weights that are stored as `dtype` stay mapped from their files and take no private memory."""
    folder = spec.fetch_weights()
    check_model_files(folder, AutoConfig.from_pretrained(folder))
    disable_progress_bar()
    return AutoModelForImageTextToText.from_pretrained(
        folder, dtype=dtype, device_map={"": device}, use_safetensors=True
    )


def weights_dtype(spec: ModelSpec, options: ModelOptions) -> torch.dtype:
    """The flag's, else the one that the adapter was trained with, else the model's own."""
    trained = [read_json(folder / "args.json").get("torch_dtype") for folder in adapter_folders(spec, options)]
    named = [options.torch_dtype, *reversed(trained), spec.config.get("dtype"), spec.config.get("torch_dtype")]
    known = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
    return next((known[name] for name in named if name in known), torch.float32)


def adapter_folders(spec: ModelSpec, options: ModelOptions) -> list[Path]:
    folders = [spec.adapter] if spec.adapter else []
    for name in options.adapters:
        folder = find_folder(name)
        folders.append(download(name, folder.name, WEIGHT_FILES) if is_hub_name(name) else folder)
    return list(dict.fromkeys(folders))


def attach_adapters(model: PreTrainedModel, folders: list[Path], trainable: bool = False) -> "PeftModel":
    """Each adapter was trained on top of those before it, so all but the last are merged."""
    from peft.tuners.lora import LoraLayer

    model = merge_adapters(model, folders[:-1])
    tuned = _attach(model, folders[-1], trainable)
    for name, module in model.named_modules():
        # The fast path reads the weights of these layers directly, and would pass their adapters by.
        if isinstance(module, LoraLayer) and (
            module is model.get_output_embeddings() or not isinstance(module.get_base_layer(), nn.Linear)
        ):
            raise UserError(
                f"the adapter {folders[-1]} has LoRA on {name}, which works here only merged: "
                f"run `vlsft export --adapters {folders[-1]} --merge_lora true` first"
            )
    return tuned


def merge_adapters(model: Any, folders: list[Path]) -> PreTrainedModel:
    """A head that shares the embedding's weights gets its own if an adapter has changed either."""
    if not folders:
        return model
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    if tied:
        model.get_output_embeddings().weight = nn.Parameter(model.get_input_embeddings().weight.detach().clone())
        model.config.tie_word_embeddings = False
    for folder in folders:
        model = _attach(model, folder, trainable=False).merge_and_unload()
    if tied and torch.equal(model.get_output_embeddings().weight, model.get_input_embeddings().weight):
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
        model.config.tie_word_embeddings = True
    return model


def _attach(model: PreTrainedModel, folder: Path, trainable: bool) -> "PeftModel":
    from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict

    kind = read_json(folder / "adapter_config.json").get("peft_type")
    if kind != "LORA":
        found = f"holds a {kind} adapter" if kind else "has no adapter_config.json"
        raise UserError(f"{folder} {found}: --adapters takes a LoRA checkpoint, and --model a whole one")
    config = LoraConfig.from_pretrained(str(folder))
    config.inference_mode = not trainable
    config.task_type = None
    config.base_model_name_or_path = model.name_or_path
    shapes = read_shapes([folder / ADAPTER_FILE])
    names = _current_names(model, list(shapes))
    if any(old != new for old, new in names.items()):  # its patterns name the old modules too
        targets = {name.removeprefix(PEFT_PREFIX).partition(".lora_")[0] for name in names.values() if ".lora_" in name}
        config.target_modules = sorted(targets)
    values = {names[name]: value for name, value in load_file(folder / ADAPTER_FILE).items()}
    try:  # an adapter computes in the precision that it was trained and saved in
        in_fp32 = any(value.dtype == torch.float32 for value in values.values())
        tuned = PeftModel(model, config, autocast_adapter_dtype=in_fp32)
    except ValueError as error:
        raise UserError(f"the adapter {folder} does not fit the model: {error}") from None
    has_tables = any(name.endswith(".base_layer.weight") for name in shapes)  # peft adds an adapted embedding's own
    expected = get_peft_model_state_dict(tuned, save_embedding_layers=has_tables)
    check_shapes(folder, {names[name]: shape for name, shape in shapes.items()}, expected)
    set_peft_model_state_dict(tuned, values)
    return tuned


def _current_names(model: PreTrainedModel, keys: list[str]) -> dict[str, str]:
    """Adapters made before transformers 4.52 call modules as the published weight files do."""
    modules = {
        PEFT_PREFIX + published.rpartition(".")[0]: PEFT_PREFIX + name.rpartition(".")[0]
        for name, published in published_names(model.config).items()
    }
    owners = {key: key.partition(".lora_")[0] if ".lora_" in key else key.rpartition(".")[0] for key in keys}
    return {key: modules.get(owner, owner) + key.removeprefix(owner) for key, owner in owners.items()}
