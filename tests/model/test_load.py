import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from vlsft.cli.main import main
from vlsft.encoding.spec import read_spec
from vlsft.errors import UserError
from vlsft.model.load import load_model
from vlsft.model.weights import published_names
from vlsft.options.model import ModelOptions
from vlsft.train.checkpoint.probe import probe_inputs


def load(model=None, *adapters):
    options = ModelOptions(model=model and str(model), adapters=list(map(str, adapters)))
    return load_model(read_spec(options.model_source()), options, torch.device("cpu"))


def logits(model, folder):
    with torch.no_grad():
        return model.eval()(**probe_inputs(folder)).logits


def rewrite(path, change):
    save_file(change({name: value.clone() for name, value in load_file(path).items()}), path, {"format": "pt"})


def plain_adapter(base, folder, targets=r"^(model\.language_model.*\.(q_proj|down_proj))$", **settings):
    """Made and saved by peft alone. Returns its logits."""
    config = LoraConfig(target_modules=targets, init_lora_weights=False, task_type="CAUSAL_LM", **settings)
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config)
    model.save_pretrained(folder)
    return logits(model, base)


FAULTS = {
    "1 missing": lambda tensors: dict(list(tensors.items())[1:]),
    "1 not part of the model: .*extra": lambda tensors: tensors | {"model.extra.weight": torch.ones(1)},
    "1 missing(.|\n)*1 not part": lambda tensors: {
        f"{next(iter(tensors))}_": tensors.pop(next(iter(tensors))),
        **tensors,
    },
    "1 of another shape": lambda tensors: tensors | {next(iter(tensors)): torch.ones(3, 3)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_tensor_out_of_place_is_an_error(tiny_model, tmp_path, message):
    rewrite(shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors", FAULTS[message])
    with pytest.raises(UserError, match=message):
        load(tmp_path / "model")
    plain_adapter(tiny_model, tmp_path / "adapter")
    rewrite(tmp_path / "adapter/adapter_model.safetensors", FAULTS[message])
    with pytest.raises(UserError, match=message):
        load(tiny_model, tmp_path / "adapter")


def test_cut_or_absent_weights_are_named(tiny_model, tmp_path):
    weights = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"model\.safetensors is missing, cut short or damaged"):
        load(weights.parent)
    weights.unlink()
    with pytest.raises(UserError, match="holds no weights"):
        load(weights.parent)


def test_the_names_in_files_are_those_of_the_published_7b(shared):
    folder = shared / "data/qwen25vl/7B"
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert sorted(published_names(AutoConfig.from_pretrained(folder)).values()) == sorted(index["weight_map"])


@pytest.mark.parametrize("settings", [{}, {"use_dora": True, "modules_to_save": ["merger"]}])
def test_a_peft_adapter_leads_to_its_base_and_gives_its_logits(tiny_model, tmp_path, settings):
    expected = plain_adapter(tiny_model, tmp_path, **settings)
    assert torch.equal(logits(load(None, tmp_path), tiny_model), expected)
    assert torch.equal(logits(load(tmp_path), tiny_model), expected)
    assert not torch.allclose(logits(load(tiny_model), tiny_model), expected, atol=1e-2)


def test_an_adapter_with_the_module_names_of_transformers_4_51_loads(tiny_model, tmp_path):
    expected = plain_adapter(tiny_model, tmp_path)
    rewrite(
        tmp_path / "adapter_model.safetensors",
        lambda tensors: {name.replace("language_model.", ""): value for name, value in tensors.items()},
    )
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    (tmp_path / "adapter_config.json").write_text(
        json.dumps(config | {"target_modules": r"^(model).*\.(q|down)_proj$"})
    )
    assert torch.equal(logits(load(tiny_model, tmp_path), tiny_model), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lora_on_a_tied_embedding_is_refused_until_it_is_merged(tiny_models, tmp_path):
    base = tiny_models(tied=True)
    expected = plain_adapter(base, tmp_path / "adapter", ["embed_tokens"])
    with pytest.raises(UserError, match="works here only merged"):
        load(base, tmp_path / "adapter")
    assert main(["export", "--adapters", str(tmp_path / "adapter"), "--merge_lora", "true"]) == 0
    merged = AutoModelForImageTextToText.from_pretrained(tmp_path / "adapter-merged")
    torch.testing.assert_close(logits(merged, base), expected, atol=1e-3, rtol=1e-3)
