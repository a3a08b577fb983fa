import json

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

IMAGE = {"type": "image"}
CHATS = [
    [{"role": "user", "content": "Hello\n"}],
    [
        {"role": "system", "content": [{"type": "text", "text": " Be brief."}]},
        {"role": "user", "content": [IMAGE, {"type": "text", "text": "Tap it"}, IMAGE]},
        {"role": "assistant", "content": "Done"},
        {"role": "user", "content": [{"type": "text", "text": "And this? "}, IMAGE]},
    ],
]


def test_plain_transformers_runs_it_and_the_picture_matters(family_model):
    processor = AutoProcessor.from_pretrained(family_model)
    model = AutoModelForImageTextToText.from_pretrained(family_model)
    text = processor.apply_chat_template(CHATS[1], add_generation_prompt=True)

    def logits(colour):
        inputs = processor(text=[text], images=[[Image.new("RGB", (60, 90), colour)] * 3], return_tensors="pt")
        with torch.no_grad():
            return model(**inputs).logits[0, -1]

    assert (logits("red") - logits("blue")).abs().max() > 1e-2


def test_any_text_survives_the_tokenizer(family_model):
    tokenizer = AutoProcessor.from_pretrained(family_model).tokenizer
    text = "Tap 设置 🙂\n\t'x'"
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert len(tokenizer.encode(" screen")) == 1


@pytest.mark.parametrize("model_type", ["qwen2_5_vl", "qwen3_vl", "idefics3"])
@pytest.mark.parametrize("tied", [False, True])
def test_the_head_is_tied_on_request(tiny_models, model_type, tied):
    model = AutoModelForImageTextToText.from_pretrained(
        tiny_models(model_type, tied=True) if tied else tiny_models(model_type)
    )
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == tied


@pytest.mark.parametrize("chat", CHATS)
@pytest.mark.parametrize("prompt", [False, True])
def test_chats_render_as_with_the_real_template(tiny_model, shared, chat, prompt):
    real = json.loads((shared / "data/qwen25vl/7B/chat_template.json").read_text())["chat_template"]
    render = AutoProcessor.from_pretrained(tiny_model).apply_chat_template
    assert render(chat, add_generation_prompt=prompt) == render(chat, chat_template=real, add_generation_prompt=prompt)
