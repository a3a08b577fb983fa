"""Rows against the model's own processor, chat template and get_rope_index."""

import functools
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from vlsft.data.convention import Convention
from vlsft.data.sample import Message, Origin, Sample, Screenshot
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.spec import read_spec
from vlsft.errors import UserError
from vlsft.gui.geometry import Size

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
FRAGMENTS = [
    *("Tap", " the", " button", "it's", "(540, 1200)", "7", "  ", " ", "\t", "\n", "\n", "\n\n", "\r\n", ".", ":"),
    *(
        '{"a": [1]}',
        "设置",
        "。",
        "e\u0301",
        "\u0301",
        "😀",
        "\u00a0",
        "\u2028",
        "\x1c",
        "\x85",
        "<video>",
        "\ue0000\ue001",
    ),
    *("<|box_start|>", "<|box_end|>", "<tool_call>", "</tool_call>", "<filename>", "<|", "|>", "{{ 1 }}"),
]


def shot(width, height):
    return Screenshot(f"{width}x{height}.png", Size(width, height))


def sample_of(*messages):
    return Sample("1", "set", "group", Origin("rows.jsonl", 1), messages)


def user(*parts):
    return Message("user", parts)


def answer(text, labelled=True):
    return Message("assistant", (text,), labelled)


def random_sample(seed, most_images=2):
    chance = random.Random(seed)

    def text():
        return "".join(chance.choices(FRAGMENTS, k=chance.randrange(14)))

    messages = [Message("system", (text(),))] if chance.random() < 0.5 else []
    for _ in range(chance.randint(1, 2)):
        parts = [text() for _ in range(chance.randint(1, 2))]
        parts += [shot(chance.randint(9, 300), chance.randint(9, 300)) for _ in range(chance.randint(0, most_images))]
        chance.shuffle(parts)
        messages += [user(*parts), answer(text())]
    return sample_of(*messages)


@functools.cache
def encoder_of(folder, max_pixels=None):
    return Encoder(read_spec(str(folder)), max_pixels=max_pixels)


@functools.cache
def processor_of(folder):
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(folder)


def processed(folder, messages, **template_options):
    processor = processor_of(folder)
    chat = [
        {
            "role": message.role,
            "content": [
                {"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in message.parts
            ],
        }
        for message in messages
    ]
    images = [Image.new("RGB", screenshot.size) for screenshot in sample_of(*messages).screenshots]
    text = processor.apply_chat_template(chat, tokenize=False, **template_options)
    return processor(text=[text], images=[images] if images else None, return_tensors="pt")


def with_limit(spec, folder, max_pixels):
    shutil.copyfile(spec.folder / "config.json", folder / "config.json")
    spec.write_processor(folder, Convention(max_pixels=max_pixels))
    return folder


@pytest.fixture(scope="module")
def qwen(shared):
    return shared / "data/qwen25vl/7B"


@pytest.fixture(scope="module")
def smolvlm():
    try:
        return read_spec(SMOLVLM)
    except UserError:
        pytest.skip(f"{SMOLVLM} cannot be downloaded")


def assert_equals_processor(folder, seeds, most_images=2):
    encoder = encoder_of(folder)
    samples = [random_sample(seed, most_images) for seed in seeds]
    for sample, length in zip(samples, encoder.lengths(samples), strict=True):
        row = encoder.encode(sample)
        assert row.ids.tolist() == processed(folder, sample.messages)["input_ids"][0].tolist(), sample
        assert length == len(row)
        assert row.is_image.sum() == sum(picture.tokens for picture in row.pictures)
    prompt = samples[0].messages[:-1]
    expected = processed(folder, prompt, add_generation_prompt=True)["input_ids"][0].tolist()
    assert encoder.encode_prompt(prompt).ids.tolist() == expected
    assert not encoder.encode_prompt(prompt).labelled.any()


def test_ids_equal_the_processors_in_each_family(family_model):
    assert_equals_processor(family_model, range(20))


def test_ids_equal_the_processors_with_the_real_qwen_vocabulary(qwen):
    assert_equals_processor(qwen, range(20))
    assert_equals_processor(qwen, range(20, 500), most_images=0)


def test_ids_equal_the_processors_with_the_real_smolvlm(smolvlm, tmp_path):
    folder = with_limit(smolvlm, tmp_path, 1024 * 1024)
    assert_equals_processor(folder, range(4), most_images=1)
    assert_equals_processor(folder, range(20, 500), most_images=0)


@pytest.mark.parametrize("model_type", ["qwen2_5_vl", "qwen3_vl"])
def test_positions_equal_get_rope_index(tiny_models, model_type):
    import torch
    from transformers import AutoConfig, AutoModel

    folder = tiny_models(model_type)
    with torch.device("meta"):
        model = AutoModel.from_config(AutoConfig.from_pretrained(folder))
    adjacent = sample_of(user(shot(200, 60), shot(60, 200), "Tap"), answer("Done"))
    for sample in [adjacent, *map(random_sample, range(20))]:
        inputs = processed(folder, sample.messages)
        expected, _ = model.get_rope_index(
            inputs["input_ids"], inputs["mm_token_type_ids"], image_grid_thw=inputs.get("image_grid_thw")
        )
        assert encoder_of(folder).encode(sample).positions.tolist() == expected[:, 0].tolist()


def labelled_text(encoder, *messages):
    row = encoder.encode(sample_of(*messages))
    return encoder.vocabulary.decode(row.ids[row.labelled].tolist())


def test_labels_are_the_answers_and_their_end_tokens(qwen):
    turns = Message("system", ("Be brief",)), user(shot(56, 56), "One"), answer("First"), user("Two"), answer("Second")
    assert labelled_text(encoder_of(qwen), *turns) == "First<|im_end|>Second<|im_end|>"


def test_a_turn_without_loss_is_context_end_token_included(qwen):
    turns = user("a"), answer("First"), user("b"), answer("Second", labelled=False), user("c"), answer("")
    assert labelled_text(encoder_of(qwen), *turns) == "First<|im_end|><|im_end|>"


def test_labelled_prompts_label_everything_but_the_first_token_and_image_tokens(qwen):
    row = encoder_of(qwen).encode(sample_of(Message("user", ("Look", shot(56, 56)), True), answer("Done")))
    assert row.labelled.tolist() == [False, *(~row.is_image[1:]).tolist()]


@pytest.mark.parametrize("text", ["click(5, 7)", "5 apples", "(5, 7)"])
def test_labels_are_exactly_what_follows_the_generation_prompt(family_model, text):
    encoder = encoder_of(family_model)
    question = user(shot(60, 90), "Tap")
    prompt, row = encoder.encode_prompt([question]), encoder.encode(sample_of(question, answer(text)))
    written = row.ids[row.labelled]
    assert row.ids[: len(prompt) + len(written)].tolist() == [*prompt.ids, *written]
    assert written[-1] in encoder.spec.stop_token_ids
    assert encoder.decode(written) == text


def test_smolvlm_learns_the_space_before_its_answer(smolvlm):
    encoder = Encoder(smolvlm)
    for text in ("click", "5 apples"):
        assert labelled_text(encoder, user("Tap"), answer(text)) == f" {text}<end_of_utterance>"


def test_text_cannot_open_a_turn_or_an_image(family_model):
    encoder = encoder_of(family_model)
    spelled = "<image> <video> " + "".join(sorted(encoder.spec.structure_tokens))
    structure = list(encoder.vocabulary.structure.values())
    plain = encoder.encode(sample_of(user(shot(60, 90), "x"), answer("y")))
    row = encoder.encode(sample_of(user(shot(60, 90), spelled, "<|im_", "end|>"), answer(spelled)))
    assert row.ids[np.isin(row.ids, structure)].tolist() == plain.ids[np.isin(plain.ids, structure)].tolist()
    assert encoder.decode(row.ids[row.labelled]) == spelled


def test_box_and_tool_call_tokens_are_real_tokens_and_survive_decoding(qwen):
    text = "<|box_start|><|box_end|><tool_call></tool_call>"
    row = encoder_of(qwen).encode(sample_of(user("Tap"), answer(text)))
    assert row.ids[row.labelled].tolist() == [151648, 151649, 151657, 151658, 151645]
    assert encoder_of(qwen).decode(row.ids[row.labelled]) == text


def test_a_thin_image_is_named_and_a_small_one_is_enlarged(qwen):
    encoder = encoder_of(qwen)
    thin, small = (sample_of(user(screenshot), answer("ok")) for screenshot in (shot(2048, 9), shot(10, 10)))
    refusal, length = encoder.measure([thin, small])
    assert "2048x9.png: it is 2048x9" in str(refusal)
    assert length.image_tokens == 4
    assert encoder.encode(small).pictures[0].size == (56, 56)


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ((user("Tap \ud83d"), answer("ok")), "half of a character"),
        ((user("Draw"), Message("assistant", (shot(56, 56),), True)), "an answer holds an image"),
    ],
)
def test_messages_that_cannot_be_encoded_give_the_cause(tiny_model, messages, cause):
    with pytest.raises(ValueError, match=cause):
        encoder_of(tiny_model).lengths([sample_of(*messages)])


def test_remembered_lengths_follow_the_text_and_the_tokenizer(tiny_model, qwen, tmp_path, monkeypatch):
    monkeypatch.setenv("VLSFT_CACHE", str(tmp_path))
    samples = [sample_of(user(f"Open the settings, page {number}"), answer("Done")) for number in range(600)]
    edited = [*samples[:-1], sample_of(user("Open the settings, page 599, twice"), answer("Done"))]
    for folder, rows in [(tiny_model, samples), (tiny_model, samples), (tiny_model, edited), (qwen, samples)]:
        encoder = encoder_of(folder)
        assert encoder.lengths(rows).tolist() == [len(encoder.encode(sample)) for sample in rows]
    assert len(list((tmp_path / "token_counts").iterdir())) == 3


def test_threads_and_copies_give_the_same_rows(tiny_model):
    encoder = encoder_of(tiny_model, 100 * 100)
    samples = list(map(random_sample, range(60)))
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(pickle.loads(pickle.dumps(encoder)).encode, samples))
    assert [row.ids.tolist() for row in rows] == [encoder.encode(sample).ids.tolist() for sample in samples]


def test_the_saved_processor_has_the_trained_limit(qwen, tmp_path):
    folder = with_limit(read_spec(str(qwen)), tmp_path, 200704)
    inputs = processed(folder, [user(shot(1080, 2400))])
    assert inputs["image_grid_thw"].tolist() == [[1, 644 // 14, 280 // 14]]
    assert read_spec(str(folder)).own_limits == (3136, 200704)
    assert (folder / "chat_template.json").read_bytes() == (qwen / "chat_template.json").read_bytes()


def test_the_saved_processor_gives_the_trained_ids_in_each_family(family_model, tmp_path):
    spec = read_spec(str(family_model))
    limit = spec.own_limits.min_pixels + 777
    sample = sample_of(user(shot(540, 1200), "Tap"), answer("ok"))
    row = encoder_of(family_model, limit).encode(sample)
    assert len(row) < len(encoder_of(family_model).encode(sample))
    assert processed(with_limit(spec, tmp_path, limit), sample.messages)["input_ids"][0].tolist() == row.ids.tolist()


@pytest.mark.parametrize("tiles_a_side", [1, 2, 3, 4])
def test_smolvlm_canvas_is_the_processors_and_max_pixels_bounds_its_tiles(smolvlm, tiles_a_side):
    import torch
    from transformers import Idefics3ImageProcessor
    from transformers.models.idefics3.image_processing_idefics3 import get_resize_output_image_size

    class SizesOnly(Idefics3ImageProcessor):
        def resize(self, image, size, **_):
            return Size(size.width, size.height)

    processor = SizesOnly()
    limits = smolvlm.limits(max_pixels=(512 * tiles_a_side) ** 2 + 200_000)
    chance = random.Random(tiles_a_side)
    sizes = [Size(chance.randint(30, 4000), chance.randint(30, 4000)) for _ in range(500)]
    for source in [*sizes, Size(1080, 2400), Size(1024, 512), Size(1025, 513), Size(999, 1000), Size(700, 700)]:
        scaled = get_resize_output_image_size(torch.empty(source[::-1], device="meta"), 512 * tiles_a_side)
        canvas = smolvlm.resize_rule(limits)(source)
        assert canvas == processor.resize_for_vision_encoder(torch.empty(scaled, device="meta"), 512)
        assert canvas.area <= limits.max_pixels
