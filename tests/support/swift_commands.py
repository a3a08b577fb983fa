"""The flags and variables of five public ms-swift v3 launch scripts, from the gelab-env and GE-Lab repositories."""

import shlex

SYSTEM = "You are a phone agent. <image> is the screen.\\nExplain: why\tAction: click(start_box='(x,y)')"

COMMON = """
    --model Qwen/Qwen2.5-VL-7B-Instruct --torch_dtype bfloat16 --num_train_epochs 1 --warmup_ratio 0.05
    --lr_scheduler_type cosine --eval_steps 500 --save_steps 500 --save_only_model true --add_version False
    --output_dir out/nav/v0-20250101_000000 --report_to wandb --logging_steps 10
"""


def _command(ranks, pixels, length, batch, accumulation, workers, rest):
    variables = {"NPROC_PER_NODE": str(ranks), "MAX_PIXELS": str(pixels), "USE_HF": "1"}
    flags = f"""{COMMON} --max_pixels {pixels} --max_length {length} --per_device_train_batch_size {batch}
        --per_device_eval_batch_size {batch} --gradient_accumulation_steps {accumulation}
        --dataloader_num_workers {workers} --dataset_num_proc {max(workers, 1)} {rest}"""
    return variables, [*shlex.split(flags), "--system", SYSTEM]


FULL = "--train_type full --learning_rate 1e-5"
FLASH = "--attn_impl flash_attn --packing false"
COMMANDS = {
    "small": _command(
        3, 200704, 2048, 2, 4, 4, f"{FULL} --gradient_checkpointing false --deepspeed zero2 --save_total_limit 2"
    ),
    "large": _command(
        4, 1048576, 4096, 8, 2, 4, f"{FULL} --gradient_checkpointing true --deepspeed zero2 --save_total_limit 2"
    ),
    "native": _command(
        4,
        2592000,
        5120,
        2,
        4,
        0,
        f"{FULL} {FLASH} --gradient_checkpointing true --deepspeed zero3 --save_total_limit 3",
    ),
    "full": _command(
        *(4, 1003520, 5120, 4, 16, 0),
        f"{FLASH} --train_type full --learning_rate 1e-6 --gradient_checkpointing true --deepspeed zero3 "
        "--save_total_limit 2",
    ),
    "lora": _command(
        *(4, 1003520, 5120, 4, 16, 0),
        f"{FLASH} --train_type lora --learning_rate 5e-5 --gradient_checkpointing false --deepspeed zero2 "
        "--save_total_limit 2 --lora_rank 16 --lora_alpha 32 --target_modules all-linear",
    ),
    "streaming": _command(
        *(4, 1003520, 2048, 1, 2, 4),
        f"{FULL} --streaming true --shuffle_buffer_size 1000 --packing true --max_steps 1000 --max_epochs 5 "
        "--save_strategy epoch --freeze_vit true --max_new_tokens 512 --target_modules all-linear",
    ),
}
