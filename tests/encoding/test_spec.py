"""Model folders as people really have them."""

import json
import shutil
import subprocess
import sys

import pytest

from vlsft.data.sample import Message, Origin, Sample
from vlsft.encoding import files
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.spec import read_spec
from vlsft.errors import UserError

QUESTION = [Message("user", ("Tap",))]


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_released_7b_is_read_from_its_config_files(shared):
    spec = read_spec(str(shared / "data/qwen25vl/7B"))
    assert (spec.model_type, spec.frame, spec.image_token_id) == ("qwen2_5_vl", "resized", 151655)
    assert (spec.max_length, spec.stop_token_ids, spec.own_limits) == (128000, (151645, 151643), (3136, 12845056))


def test_encoding_needs_neither_torch_nor_transformers(tiny_model):
    code = (
        "import sys, vlsft.encoding.prepare as p; p.Encoder(p.read_spec(sys.argv[1]));"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tiny_model], check=True)


@pytest.mark.parametrize("model_type", ["qwen3_vl_moe", "llama", None])
def test_other_model_types_are_refused_by_name(folder, model_type):
    edit(folder / "config.json", model_type=model_type)
    with pytest.raises(UserError, match=f"{model_type}.*Qwen2.5-VL.*Qwen3-VL.*SmolVLM"):
        read_spec(str(folder))


def test_a_mistyped_path_does_not_reach_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "output").mkdir()
    monkeypatch.setattr(files, "download", lambda *_: pytest.fail("asked the hub"))
    for name in ("output/checkpoint-9", "./gone/model", "/no/such/model", "model"):
        with pytest.raises(UserError, match=r"neither a folder nor a hub name|output holds no model checkpoint-9"):
            read_spec(name)


def test_a_run_folder_points_to_its_checkpoint(tmp_path):
    (tmp_path / "checkpoint-30").mkdir()
    with pytest.raises(UserError, match=r"no config\.json.*checkpoint-30"):
        read_spec(str(tmp_path))


def test_a_hub_model_downloads_weights_only_when_asked(folder, monkeypatch):
    asked = []

    def snapshot_download(name, revision, allow_patterns, local_files_only):
        asked.append((revision, any("safetensors" in pattern for pattern in allow_patterns)))
        return str(folder)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    spec = read_spec("owner/model", "v2")
    Encoder(spec)
    assert asked == [("v2", False)]
    assert spec.fetch_weights() == folder
    assert asked[1:] == [(folder.name, True)]


def test_an_adapter_leads_to_its_base(folder, tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(folder)}))
    spec = read_spec(str(tmp_path))
    assert (spec.folder, spec.adapter) == (folder, tmp_path)
    shutil.rmtree(folder)
    with pytest.raises(UserError, match="--model BASE --adapters"):
        read_spec(str(tmp_path))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "processor_config.json"])
@pytest.mark.parametrize("content", [b"", b'{"cut": ', b"[]", b"\xff\xfe{"])
def test_a_damaged_file_is_one_message(folder, name, content):
    (folder / name).write_bytes(content)
    with pytest.raises(UserError, match=str(folder)):
        Encoder(read_spec(str(folder)))


@pytest.mark.parametrize("vision_config", [{}, None, {"patch_size": 0, "spatial_merge_size": 2}])
def test_a_config_without_usable_sizes_is_one_message(folder, vision_config):
    edit(folder / "config.json", vision_config=vision_config)
    with pytest.raises(UserError, match="the config files in"):
        read_spec(str(folder))


def test_the_models_own_template_is_the_one_used(folder):
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>[{{ m.role }}]\n{% for c in m.content %}"
        "{{ c.text if c.type == 'text' else '<|image_pad|>' }}{% endfor %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>[assistant]\n{% endif %}"
    )
    encoder = Encoder(read_spec(str(folder)))
    prompt = encoder.vocabulary.decode(encoder.encode_prompt(QUESTION).ids.tolist())
    assert prompt == "<|im_start|>[user]\nTap<|im_end|><|im_start|>[assistant]\n"


@pytest.mark.parametrize(
    ("text", "image", "opening", "cause"),
    [
        ("c.text | trim", "<|image_pad|>", "", "rewrites the text"),
        ("c.text", "<|image_pad|>", "<think>", "Thinking"),
        ("c.text", "", "", "no place for one of the images"),
        ("c.text }", "", "", "unexpected"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused(folder, text, image, opening, cause):
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}:{% for c in m.content %}"
        f"{{{{ ({text}) if c.type == 'text' else '{image}' }}}}{{% endfor %}}<|im_end|>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}assistant:{opening}{{% endif %}}"
    )
    with pytest.raises(UserError, match=cause):
        Encoder(read_spec(str(folder)))


def test_the_end_token_is_labelled_and_stops_generation_whatever_the_configs_say(folder):
    edit(folder / "tokenizer_config.json", pad_token="<|im_end|>")
    edit(folder / "generation_config.json", eos_token_id=[])
    encoder = Encoder(read_spec(str(folder)))
    row = encoder.encode(Sample("1", "set", "1", Origin("rows", 1), (*QUESTION, Message("assistant", ("ok",), True))))
    assert encoder.spec.stop_token_ids == (row.ids[row.labelled][-1],)


def test_one_pixel_limit_moves_the_other_and_crossed_ones_are_refused(folder):
    spec = read_spec(str(folder))
    assert spec.limits(max_pixels=1000) == (1000, 1000)
    with pytest.raises(UserError, match="is above --max_pixels"):
        spec.limits(5000, 4000)
    with pytest.raises(UserError, match="less than one image token"):
        Encoder(spec, max_pixels=448)
