import json
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, GenerationConfig

from tests.support.checkpoints import FULL, LORA, command, weights_of, write_rows
from vlsft.cli.main import main
from vlsft.train.checkpoint.probe import probe_inputs, probe_logits, read_probe


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("rows"))


def train(model, rows, output, *flags):
    assert main(command(model, rows, output, "--max_steps", 2, "--learning_rate", 1e-2, *flags)) == 0
    return output / "checkpoint-2"


def export(*flags):
    return main(["export", *map(str, flags)])


def plain_logits(folder, adapter=None):
    model = AutoModelForImageTextToText.from_pretrained(folder)
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    return probe_logits(model, probe_inputs(folder), torch.device("cpu"))


def test_a_merged_export_gives_the_adapters_logits_without_its_base(family_model, rows, tmp_path, capsys):
    base = shutil.copytree(family_model, tmp_path / "base")
    adapter = train(base, rows, tmp_path / "run", *LORA, "--trainable_parameters_regex", "merger|connector")
    expected, untuned, names = plain_logits(base, adapter), plain_logits(base), weights_of(base).keys()
    torch.testing.assert_close(expected, read_probe(adapter), atol=1e-4, rtol=1e-4)
    assert any("lora_" not in name for name in weights_of(adapter))
    capsys.readouterr()
    assert export("--adapters", adapter, "--merge_lora", "true") == 0
    merged = adapter.with_name("checkpoint-2-merged")
    assert capsys.readouterr() == (f"{merged}\n", "")
    shutil.rmtree(base)
    torch.testing.assert_close(plain_logits(merged), expected, atol=1e-4, rtol=1e-4)
    assert (expected - untuned).abs().max() > 0.1
    assert weights_of(merged).keys() == names
    assert AutoConfig.from_pretrained(merged).architectures == AutoConfig.from_pretrained(family_model).architectures


def test_a_stripped_checkpoint_says_how_to_prompt_it(tiny_model, rows, tmp_path):
    flags = ["--dialect", "qwen_tool_call", "--max_pixels", 1003520, "--system", "Use ``` fences."]
    checkpoint, output = train(tiny_model, rows, tmp_path / "run", *FULL, *flags), tmp_path / "export"
    shutil.rmtree(checkpoint / "optimizer")
    assert export("--model", checkpoint, "--output_dir", output) == 0
    torch.testing.assert_close(weights_of(output), weights_of(checkpoint), rtol=0, atol=0)
    assert not {"manifest.json", "trainer_state.json", "args.json"} & {path.name for path in output.iterdir()}
    assert (output / "vlsft.json").read_text() == (checkpoint / "vlsft.json").read_text()
    end_of_turn = AutoProcessor.from_pretrained(output).tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert end_of_turn in GenerationConfig.from_pretrained(output).eos_token_id
    card = (output / "README.md").read_text()
    for stated in ("`resized`", "`qwen_tool_call`", "[336, 742]", "````text\nUse ``` fences.\n````", "{screenshot}"):
        assert stated in card
    assert str(tmp_path.parent) not in card
    text_config = json.loads((output / "config.json").read_text())["text_config"]  # as transformers 4 reads it
    assert text_config["rope_scaling"]["mrope_section"] == text_config["rope_parameters"]["mrope_section"]


def test_a_tied_head_stays_tied_unless_it_was_trained_apart(tiny_models, rows, tmp_path):
    base = tiny_models(tied=True)
    for name, flags in {"tied": [], "apart": ["--modules_to_save", "lm_head"]}.items():
        adapter, merged = train(base, rows, tmp_path / name, *flags), tmp_path / f"{name}-merged"
        assert export("--adapters", adapter, "--merge_lora", "true", "--output_dir", merged) == 0
        assert ("lm_head.weight" in weights_of(merged)) == (name == "apart")
        torch.testing.assert_close(plain_logits(merged), read_probe(adapter), atol=1e-4, rtol=1e-4)


def test_an_export_replaces_nothing_and_passes_no_damage_on(tiny_model, rows, tmp_path, capsys):
    adapter, output = train(tiny_model, rows, tmp_path / "run"), tmp_path / "export"
    assert export("--adapters", adapter, "--output_dir", tmp_path / "run") == 2
    assert "not an empty folder" in capsys.readouterr().err
    assert export("--adapters", adapter, "--output_dir", output, "--max_pixels", 200704) == 2
    assert "keeps the trained limit" in capsys.readouterr().err
    assert export("--adapters", adapter, "--output_dir", output) == 0
    torch.testing.assert_close(plain_logits(tiny_model, output), read_probe(adapter), atol=1e-4, rtol=1e-4)
    weights = adapter / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert export("--adapters", adapter, "--merge_lora", "true") == 2
    assert "is damaged" in capsys.readouterr().err
    assert not list(adapter.parent.glob("*merged*"))


def test_a_hub_base_is_recorded_by_name_and_commit(tiny_model, rows, tmp_path, monkeypatch):
    commit, repository = "5" * 40, tmp_path / "hub/models--acme--tiny"
    shutil.copytree(tiny_model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    adapter = train("acme/tiny", rows, tmp_path / "run")
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("acme/tiny", commit)
    assert main(["verify", str(adapter)]) == 0
    assert export("--adapters", adapter, "--merge_lora", "true", "--output_dir", tmp_path / "merged") == 0
    assert "base_model: acme/tiny" in (tmp_path / "merged/README.md").read_text()
