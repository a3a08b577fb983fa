import pytest
import torch
from transformers import AutoConfig

from vlsft.errors import UserError
from vlsft.model.tuning import apply_tuning, parameter_info
from vlsft.model.weights import empty_model
from vlsft.options.sft import SftOptions


def tuned(folder, **flags):
    options = SftOptions(model=str(folder), dataset=["unused"], **flags)
    with torch.device("meta"):
        return apply_tuning(empty_model(AutoConfig.from_pretrained(folder)), options)


def trainable(folder, **flags):
    return [name for name, parameter in tuned(folder, **flags).named_parameters() if parameter.requires_grad]


def parts(names):
    def part(name):
        return "aligner" if "merger" in name or "connector" in name else "vit" if ".vis" in name else "llm"

    return set(map(part, names))


@pytest.mark.parametrize("tuner_type", ["full", "lora"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, {"llm"}),
        ({"freeze_vit": False}, {"llm", "vit"}),
        ({"freeze_aligner": False, "freeze_llm": True}, {"aligner"}),
    ],
)
def test_the_freeze_flags_choose_the_parts(family_model, tuner_type, flags, expected):
    names = trainable(family_model, tuner_type=tuner_type, **flags)
    assert parts(names) == expected
    assert ("lm_head.weight" in " ".join(names)) == (tuner_type == "full" and "llm" in expected)
    assert all(("lora_" in name) == (tuner_type == "lora") for name in names)


@pytest.mark.parametrize("flags", [{"target_modules": ["gate_proj"]}, {"target_regex": ".*gate_proj"}])
def test_named_lora_targets_leave_a_frozen_tower_alone(tiny_model, flags):
    assert parts(trainable(tiny_model, **flags)) == {"llm"}
    assert parts(trainable(tiny_model, **flags, freeze_vit=False)) == {"llm", "vit"}


def test_lora_biases_leave_a_frozen_tower_alone(tiny_model):
    biases = [name for name in trainable(tiny_model, lora_bias="all") if name.endswith("bias")]
    assert parts(biases) == {"llm"}


def test_trainable_wins_over_frozen_and_a_tied_tensor_answers_to_both_names(tiny_models):
    names = trainable(
        tiny_models(tied=True),
        tuner_type="full",
        freeze_parameters=["lm_head", "model.language_model.layers"],
        trainable_parameters=["model.visual.merger.ln_q"],
        trainable_parameters_regex=r"layers\.1\.mlp\.up",
    )
    assert names == [
        "model.visual.merger.ln_q.weight",
        "model.language_model.layers.1.mlp.up_proj.weight",
        "model.language_model.norm.weight",
    ]


def test_a_ratio_freezes_the_leading_parameters(tiny_model):
    flags = {"tuner_type": "full", "freeze_vit": False, "freeze_aligner": False, "freeze_parameters_ratio": 0.6}
    states = [(p.requires_grad, p.numel()) for p in tuned(tiny_model, **flags).parameters()]
    assert [state for state, _ in states] == sorted(state for state, _ in states)
    assert 0.5 < sum(size for state, size in states if not state) / sum(size for _, size in states) <= 0.6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"tuner_type": "full", "freeze_llm": True}, "nothing to train"),
        ({"tuner_type": "full", "freeze_parameters": ["visual"]}, "visual matches no parameter.*model.visual"),
        ({"target_modules": ["q_proj", "qkv"]}, "qkv matches no linear layer of an unfrozen part"),
        ({"target_modules": ["lm_head"]}, "--modules_to_save"),
        ({"modules_to_save": ["mergr"]}, "mergr matches no module"),
    ],
)
def test_a_name_that_matches_nothing_is_an_error(tiny_model, flags, message):
    with pytest.raises(UserError, match=message):
        tuned(tiny_model, **flags)


def test_the_7b_has_the_parameter_counts_that_ms_swift_logged(shared):
    info = parameter_info(tuned(shared / "data/qwen25vl/7B", tuner_type="full"))
    assert info.startswith("Qwen2_5_VLForConditionalGeneration: 8292.1667M Params (7615.6165M Trainable [91.8411%])")
