import pytest

from vlsft.errors import UserError
from vlsft.options.sft import SftOptions
from vlsft.train.zero_config import engine_config, zero_settings

# The settings of a typical file for transformers' Trainer.
TYPICAL = {
    "fp16": {"enabled": "auto", "loss_scale": 0, "initial_scale_power": 16, "hysteresis": 2},
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto", "weight_decay": "auto"}},
    "zero_optimization": {
        "stage": 3,
        "offload_optimizer": {"device": "cpu", "pin_memory": True},
        "offload_param": {"device": "none", "pin_memory": True},
        "overlap_comm": True,
        "sub_group_size": 1e9,
        "reduce_bucket_size": "auto",
        "zero_quantized_weights": False,
        "stage3_gather_16bit_weights_on_model_save": True,
    },
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": 1.0,
    "steps_per_print": 2000,
    "train_batch_size": "auto",
}


def settings_of(deepspeed):
    return zero_settings(SftOptions(model="m", dataset=["d"], deepspeed=deepspeed))


def test_a_typical_file_sets_stage_offload_and_speed():
    settings = settings_of(TYPICAL)
    zero = engine_config(settings, ranks=2, bf16=True, on_gpu=True, max_grad_norm=1, trainable=99)["zero_optimization"]
    assert (zero["stage"], zero["overlap_comm"], zero["sub_group_size"]) == (3, True, 10**9)
    assert zero["offload_optimizer"]["device"] == "cpu" and "offload_param" not in zero
    assert "steps_per_print" in settings.ignored


@pytest.mark.parametrize("deepspeed", [None, "zero0", {"zero_optimization": {"stage": 0}}])
def test_stage_one_serves_stage_zero(deepspeed):
    assert settings_of(deepspeed).stage == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"gradient_clipping": 0.3}, "--max_grad_norm"),
        ({"gradient_accumulation_steps": 4}, "--gradient_accumulation_steps"),
        ({"optimizer": {"type": "Lamb"}}, "--optimizer"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 0.5}}}, "--learning_rate"),
        ({"scheduler": {"type": "WarmupLR"}}, "--lr_scheduler_type"),
        ({"fp16": {"enabled": True}}, "fp16.enabled: true is not supported"),
        ({"zero_optimization": {"stage": 3, "zero_quantized_gradients": True}}, "zero_quantized_gradients"),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}, "compiled async_io"),
        ({"zero_optimization": {"stage": 4}}, "must be 0, 1, 2 or 3"),
        ({"zero_optimization": {"stage": 2, "reduce_bucket_size": "big"}}, "reduce_bucket_size cannot be"),
        ({"bf16": {"enabled": "false"}}, "bf16.enabled cannot be"),
        ({"zero_optimisation": {"stage": 2}}, "did you mean zero_optimization.stage"),
        ({"tensor_parallel": {"autotp_size": 2}}, "tensor_parallel.autotp_size"),
    ],
)
def test_a_key_that_would_change_the_result_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        settings_of(content)
