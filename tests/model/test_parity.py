"""The packed forward pass against the plain Hugging Face model. On a GPU these run on CUDA as well."""

import copy
import random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.support.oracle import DEVICES, Oracle, noise, random_tree, relative_error, sample_of
from vlsft.batching.pack import build_pack
from vlsft.batching.plan import plan_rounds
from vlsft.batching.tree import grow_tree
from vlsft.data.sample import Message
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.spec import read_spec
from vlsft.model import loss
from vlsft.model.generate import Question
from vlsft.model.packed import PackedModel, Pass
from vlsft.model.ranks import Ranks
from vlsft.model.recompute import Recompute
from vlsft.model.runner import Runner
from vlsft.model.sight import FeatureCache

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def exact_convolutions():
    """cuDNN would round the plain model's fp32 patch embedding to TF32."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def packed_twin(oracle, folder, frozen_tower=False):
    encoder = Encoder(read_spec(str(folder)))
    if frozen_tower:
        for name, parameter in oracle.model.named_parameters():
            parameter.requires_grad_(not any(part in name for part in ("visual", "vision_model", "connector")))
    return PackedModel(copy.deepcopy(oracle.model), encoder.spec, oracle.model.device), encoder


def packs_of(packed, rows, max_pack_tokens):
    for round in plan_rounds(rows, 1, max_pack_tokens, packed.costs):
        pack = build_pack(round.trees[0])
        pack.pixels = {picture: packed.sight.read_pixels(picture) for picture in pack.pictures}
        yield pack, round


def backward(packed, encoder, samples, max_pack_tokens=10**6, recompute=None):
    rows = [encoder.encode(sample) for sample in samples]
    labels, sums = sum(int(row.labelled.sum()) for row in rows), 0
    for pack, round in packs_of(packed, rows, max_pack_tokens):
        scores = packed(pack, Pass(round.has_pictures, round.labels, recompute or Recompute())).scores
        (scores[:, 0].sum() / labels).backward()
        sums += scores.detach().double().sum(0) / labels
    return sums[0].item(), sums[2].item()


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}


def whole(grads):
    return torch.cat([grad.flatten() for grad in grads.values()])


CASES = [
    (0, False, False, 10**6, Recompute()),
    (1, True, True, 10**6, Recompute(products=True)),
    (2, True, False, 200, Recompute(products=True, tower=True, layers=1)),
    (3, False, True, 1, Recompute(layers=3)),
]


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "idefics3"])
@pytest.mark.parametrize(("seed", "tied", "frozen_tower", "max_pack_tokens", "recompute"), CASES)
def test_loss_accuracy_and_every_gradient_equal_the_plain_models(
    device, tiny_models, tmp_path, monkeypatch, family, seed, tied, frozen_tower, max_pack_tokens, recompute
):
    folder = tiny_models(family, tied=tied, layers=3)
    oracle = Oracle(folder, device)
    packed, encoder = packed_twin(oracle, folder, frozen_tower)
    samples = random_tree(seed, tmp_path, encoder)
    monkeypatch.setattr(loss, "LABELS_A_CHUNK", 16 if seed % 2 else 1024)

    ours, our_accuracy = backward(packed, encoder, samples, max_pack_tokens, recompute)
    theirs, their_accuracy = oracle.measure(samples, encoder)
    theirs.backward()

    assert ours == pytest.approx(theirs.item(), rel=1e-5)
    assert our_accuracy == pytest.approx(their_accuracy, abs=1e-9)
    our_grads, their_grads = gradients(packed.model), gradients(oracle.model)
    assert our_grads.keys() == their_grads.keys()
    for name, grad in their_grads.items():
        if name.endswith("k_proj.bias") and "vision_model" in name:
            # A softmax ignores a shift of all keys, so the true gradient is 0 and both hold rounding alone.
            assert our_grads[name].norm() < 1e-6 * whole(their_grads).norm()
        else:
            assert relative_error(our_grads[name], grad) < 1e-4, name


def test_accuracy_counts_the_labels_that_a_trained_model_gets_right(device, tiny_model, tmp_path):
    oracle = Oracle(tiny_model, device)
    encoder = Encoder(read_spec(str(tiny_model)))
    samples = random_tree(4, tmp_path, encoder)[:4]
    optimizer = torch.optim.Adam(oracle.model.parameters(), 3e-3)
    for _ in range(4):
        optimizer.zero_grad()
        oracle.measure(samples, encoder)[0].backward()
        optimizer.step()
    theirs = oracle.measure(samples, encoder)[1]
    assert 0.1 < theirs < 1
    assert backward(*packed_twin(oracle, tiny_model), samples)[1] == pytest.approx(theirs, abs=1e-9)


def test_bf16_is_as_near_to_fp32_as_the_plain_bf16_model(device, family_model, tmp_path):
    exact, rounded = Oracle(family_model, device), Oracle(family_model, device, torch.bfloat16)
    packed, encoder = packed_twin(rounded, family_model)
    samples = random_tree(5, tmp_path, encoder)
    backward(packed, encoder, samples)
    for oracle in (exact, rounded):
        oracle.measure(samples, encoder)[0].backward()
    truth = whole(gradients(exact.model))
    ours, theirs = (relative_error(whole(gradients(model)), truth) for model in (packed.model, rounded.model))
    assert ours < 1.25 * theirs


@pytest.mark.parametrize("size", [(271, 599), (599, 271), (540, 1200)])
def test_pixels_are_within_one_grey_level_of_the_processors(device, family_model, tmp_path, size):
    oracle = Oracle(family_model, device)
    packed, encoder = packed_twin(oracle, family_model)
    messages = [Message("user", (noise(tmp_path / "odd.png", size, random.Random(0)), "tap"))]
    pack = build_pack(grow_tree([encoder.encode_prompt(messages)]), [0])
    pack.pixels = {picture: packed.sight.read_pixels(picture) for picture in pack.pictures}
    seen = []
    entry = getattr(packed.family.visual, "patch_embed", None) or packed.family.visual.embeddings
    entry.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    packed(pack, Pass(True))
    grey_level = 1 / 255 / min(encoder.spec.image_config["image_std"])
    difference = seen[0].flatten() - oracle.inputs(messages)["pixel_values"].flatten()
    assert difference.abs().max() <= 1.001 * grey_level


@pytest.mark.parametrize(("max_batch_size", "max_pack_tokens"), [(1, 4096), (4, 4096), (64, 150)])
def test_batched_greedy_replies_equal_plain_generate(device, family_model, tmp_path, max_batch_size, max_pack_tokens):
    oracle = Oracle(family_model, device)
    packed, encoder = packed_twin(oracle, family_model)
    samples = random_tree(6, tmp_path, encoder)

    def plain(sample, stop_ids):
        inputs = oracle.inputs(sample.messages[:-1], add_generation_prompt=True)
        output = oracle.model.generate(
            **inputs, do_sample=False, repetition_penalty=1.0, max_new_tokens=6, eos_token_id=stop_ids
        )
        return output[0, inputs["input_ids"].shape[1] :].tolist()

    stop_ids = [plain(samples[0], [0])[2]]  # so that rows end at different steps
    expected = [plain(sample, stop_ids) for sample in samples]
    assert len(set(map(len, expected))) > 1

    runner = Runner(packed, packed, Ranks(0, 1, torch.device(device)), max_pack_tokens)
    questions = [Question(encoder.encode_prompt(sample.messages[:-1]), encoder.encode(sample)) for sample in samples]
    answers = sorted(runner.generate(questions, stop_ids, 6, max_batch_size), key=lambda answer: answer.index)
    assert [answer.ids for answer in answers] == expected
    assert [answer.stopped for answer in answers] == [ids[-1] in stop_ids for ids in expected]
    true_loss = oracle.measure(samples, encoder)[0].item()
    assert sum((answer.tally for answer in answers), loss.Tally()).loss == pytest.approx(true_loss, rel=1e-5)
    assert runner.measure(samples, encoder).loss == pytest.approx(true_loss, rel=1e-5)


def test_the_head_sees_labels_only_and_the_tower_each_picture_once(device, tiny_model, tmp_path):
    packed, encoder = packed_twin(Oracle(tiny_model, device), tiny_model, frozen_tower=True)
    samples = random_tree(7, tmp_path, encoder)
    rows = [encoder.encode(sample) for sample in samples]
    counts = {"head": 0, "tower": 0, "last_mlp": 0}
    watched = {
        "head": packed.model.lm_head,
        "tower": packed.family.visual.patch_embed,
        "last_mlp": packed.model.model.language_model.layers[-1].mlp.up_proj,
    }
    for name, module in watched.items():
        module.register_forward_pre_hook(lambda _, args, name=name: counts.update({name: counts[name] + len(args[0])}))
    pictures = grow_tree(rows).pictures
    packed.sight.cache = FeatureCache(10**9, {picture.screenshot for picture in pictures})

    first = backward(packed, encoder, samples)
    labels, patches = sum(int(row.labelled.sum()) for row in rows), sum(4 * picture.tokens for picture in pictures)
    assert counts == {"head": labels, "tower": patches, "last_mlp": labels}
    assert backward(packed, encoder, samples) == first
    assert counts["tower"] == patches


def test_the_feature_cache_keeps_to_its_budget(device, tiny_model, tmp_path):
    packed, encoder = packed_twin(Oracle(tiny_model, device), tiny_model, frozen_tower=True)
    samples = random_tree(7, tmp_path, encoder)
    pictures = grow_tree([encoder.encode(sample) for sample in samples]).pictures
    budget = max(picture.tokens for picture in pictures) * 64 * 4
    packed.sight.cache = FeatureCache(budget, {picture.screenshot for picture in pictures})
    assert backward(packed, encoder, samples) == pytest.approx(backward(packed, encoder, samples), rel=1e-6)
    assert 0 < sum(features.nbytes for features in packed.sight.cache.features.values()) <= budget


@pytest.mark.parametrize("frozen_tower", [True, False])
def test_counted_flops_agree_with_pytorchs_counter(device, family_model, tmp_path, frozen_tower):
    packed, encoder = packed_twin(Oracle(family_model, device), family_model, frozen_tower)
    shot = noise(tmp_path / "shot.png", (200, 140), random.Random(0))
    answer = Message("assistant", ("tap the icon",), labelled=True)
    samples = [sample_of([Message("user", (shot, goal)), answer]) for goal in ("open the map", "scroll down")]
    pairs = []

    def counting_kernel(query_counts, key_counts, causal, _):
        """Counts the pairs that the mask lets through, and multiplies no matrices."""

        def attend(query, key, value):
            for queries, keys in zip(query_counts, key_counts, strict=True):
                mask = torch.ones(queries, keys).tril(keys - queries if causal else keys)
                pairs.append(int(mask.sum()) * 4 * query[0].numel() * (3 if query.requires_grad else 1))
            return query + key.mean() + value.mean()

        return attend

    packed.kernel = packed.sight.kernel = counting_kernel
    with FlopCounterMode(display=False) as counter:
        backward(packed, encoder, samples)
    pack = build_pack(grow_tree([encoder.encode(sample) for sample in samples]))
    assert packed.work.of_pack(pack, pack.pictures) == pytest.approx(counter.get_total_flops() + sum(pairs), rel=0.01)
