"""Every flag of ms-swift 4.6's `swift sft` that is not an option here, and what becomes of it."""

from typing import Any

from vlsft.options.foreign import ForeignFlag, Secret, Unneeded, Unsupported


def _unneeded(reason: str, names: str) -> dict[str, ForeignFlag]:
    return dict.fromkeys(names.split(), Unneeded(reason))


def _unsupported(reason: str, names: str = "", **accepted: Any) -> dict[str, ForeignFlag]:
    """`names` are refused at any value. Each keyword gives a flag's accepted value, or a tuple of them."""
    flags: dict[str, ForeignFlag] = dict.fromkeys(names.split(), Unsupported(reason))
    for name, value in accepted.items():
        flags[name] = Unsupported(reason, value if isinstance(value, tuple) else (value,))
    return flags


# fmt: off
SWIFT_MODEL_FLAGS: dict[str, ForeignFlag] = {
    "hub_token": Secret("HF_TOKEN"),
    **_unneeded("hub names always go to the Hugging Face hub", "use_hf check_model"),
    **_unneeded("the model's type is read from its config.json", "model_type"),
    **_unsupported(
        "the model's own chat template is used", "response_prefix",
        template=("qwen2_5_vl", "qwen2_vl", "qwen3_vl", "smolvlm"), use_chat_template=True, agent_template="hermes",
        template_backend=("swift", "jinja"), enable_thinking=False, preserve_thinking=False,
        add_non_thinking_prefix=True, disable_ignore_empty_think=False,
    ),
    **_unsupported(
        "the model is used as its config describes it",
        "new_special_tokens num_labels problem_type rope_scaling max_model_len init_strategy experts_impl",
        task_type="causal_lm",
    ),
    **_unsupported("each rank uses one device; set NPROC_PER_NODE to use several", "device_map max_memory"),
    **_unsupported(
        "weights are not quantised", "quant_method quant_bits hqq_axis bnb_4bit_quant_storage",
        bnb_4bit_compute_dtype=("bfloat16", "float32"), bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True,
    ),
    **_unsupported(
        "ms-swift's plugins and registries are not loaded",
        "external_plugins custom_register_path custom_dataset_info callbacks local_repo_path",
    ),
    **_unsupported("an unknown flag is always an error", ignore_args_error=False),
}

SWIFT_DATA_FLAGS: dict[str, ForeignFlag] = {
    **_unneeded("rows are always encoded when their step comes", "lazy_tokenize streaming load_from_cache_file"),
    **_unneeded("the whole dataset is shuffled", "shuffle_buffer_size"),
    **_unneeded("rows are never padded", "padding_free padding_side"),
    **_unneeded("every row is checked first, and bad ones stop the run unless --skip_bad_rows is given", "strict"),
    **_unneeded("the order of validation rows changes no metric", "val_dataset_shuffle"),
    **_unneeded("unused columns are never read", "remove_unused_columns"),
    **_unsupported(
        "a row is never cut; an over-long one is a bad row, which --skip_bad_rows leaves out",
        truncation_strategy=("delete", "raise"),
    ),
    **_unsupported("ms-swift's cached datasets are not read; name the files", "cached_dataset cached_val_dataset"),
    **_unsupported(
        "rows are used as they are written", "model_name model_author",
        download_mode="reuse_dataset_if_exists", disable_auto_column_mapping=False, decision_drop_instructions=0.0,
        decision_subsample_options=0, decision_state_as_text=0.0, decision_shuffle_fields=False,
    ),
}

SWIFT_SFT_FLAGS: dict[str, ForeignFlag] = {
    **SWIFT_MODEL_FLAGS,
    **SWIFT_DATA_FLAGS,
    **_unneeded(
        "only labelled tokens reach the head, in chunks", "use_liger_kernel liger_kernel_config use_logits_to_keep"
    ),
    **_unneeded(
        "training runs its own forward pass",
        "torch_compile torch_compile_backend torch_compile_mode use_cache gradient_checkpointing_kwargs tf32 "
        "enable_npu_model_patch",
    ),
    **_unneeded(
        "packs are sized by --max_pack_tokens and balanced over the ranks",
        "auto_find_batch_size torch_empty_cache_steps group_by_length sortish_sampler length_column_name",
    ),
    **_unneeded("a step's bins are filled from its own samples", "packing_num_proc packing_strategy"),
    **_unneeded(
        "images are decoded ahead of their step by threads",
        "dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor "
        "dataloader_multiprocessing_context dataloader_in_order accelerator_config",
    ),
    **_unneeded(
        "DeepSpeed reduces the gradients, over NCCL on GPUs and gloo on CPUs",
        "ddp_backend ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph local_rank "
        "zero_hpz_partition_size ds3_gather_for_generation",
    ),
    **_unneeded(
        "validation keeps only sums",
        "eval_accumulation_steps eval_do_concat_batches eval_use_gather_object batch_eval_metrics "
        "prediction_loss_only bf16_full_eval",
    ),
    **_unneeded(
        "logging.jsonl and the terminal always show the same figures",
        "logging_strategy log_on_each_node logging_nan_inf_filter include_num_input_tokens_seen log_level "
        "log_level_replica skip_memory_metrics",
    ),
    **_unneeded("the loss is logged for each dataset, not for each `channel`", "enable_channel_loss"),
    **_unneeded("a signal always saves a checkpoint", "enable_jit_checkpoint"),
    **_unneeded("a resume restores the whole state", "restore_callback_states_from_checkpoint"),
    **_unneeded("the best checkpoint is always kept, and named in the summary", "load_best_model_at_end"),
    **_unneeded("`sft` always trains, and evaluates as --eval_strategy says", "do_train do_eval"),
    **_unsupported("use --torch_dtype bfloat16 or float32", fp16=False, fp16_full_eval=False),
    **_unsupported(
        "the optimizers are AdamW and --optimizer muon", "optim_args optim_target_modules lorap_lr_ratio",
        optim=("adamw_torch_fused", "adamw_torch"),
    ),
    **_unsupported(
        "the loss is the mean cross-entropy of a step's labelled tokens",
        "loss_type mrl_dims neftune_noise_alpha label_names",
        label_smoothing_factor=0.0, average_tokens_across_devices=True, router_aux_loss_coef=0.0,
        enable_dft_loss=False, is_binary_loss_scale=True,
    ),
    **_unsupported("samples come in one seeded order", train_sampling_strategy="random"),
    **_unsupported("PyTorch's deterministic mode is not used; CPU runs repeat exactly anyway", full_determinism=False),
    **_unsupported(
        "work is shared out by ZeRO alone, as in --deepspeed zero3",
        "fsdp fsdp_config parallelism_config deepspeed_autotp_size ray_exp_name device_groups",
        sequence_parallel_size=1, use_ray=False,
    ),
    **_unsupported(
        "validation gives the loss, token accuracy and action metrics",
        "include_for_metrics eval_metric eval_dataset eval_dataset_args eval_limit eval_generation_config "
        "extra_eval_args debug",
        acc_strategy="token", eval_delay=0.0, eval_use_evalscope=False, do_predict=False,
    ),
    **_unsupported(
        "validation decodes greedily, up to --max_new_tokens",
        "generation_max_length generation_config top_k top_p stop_words top_logprobs structured_outputs_regex",
        temperature=0.0, repetition_penalty=1.0, num_beams=1, generation_num_beams=1, stream=False, logprobs=False,
    ),
    **_unsupported(
        "checkpoints are safetensors, in a folder that all machines share",
        safe_serialization=True, save_on_each_node=False, use_flash_ckpt=False,
    ),
    **_unsupported("to reuse a run's options, pass its args.json first", load_args=False, load_data_args=False),
    **_unsupported(
        "nothing is uploaded; use `vlsft export`, then `hf upload`", "hub_private_repo hub_model_id hub_revision",
        push_to_hub=False, hub_strategy="every_save", hub_always_push=False,
    ),
    **_unsupported(
        "the trackers are tensorboard and wandb",
        "trackio_space_id trackio_bucket_id trackio_static_space_id swanlab_token swanlab_workspace swanlab_exp_name "
        "swanlab_notification_method swanlab_webhook_url swanlab_secret swanlab_sender_email swanlab_receiver_email "
        "swanlab_smtp_server swanlab_smtp_port",
        project="huggingface", swanlab_project="ms-swift", swanlab_email_language="zh", swanlab_mode="cloud",
    ),
    **_unsupported(
        "the tuners are `full` and peft's `lora`",
        "lora_dtype target_parameters galore_target_modules llamapro_num_groups reft_layer_key reft_layers reft_args",
        tuner_backend="peft", use_swift_lora=False, init_weights=True,
        use_galore=False, galore_rank=128, galore_update_proj_gap=50, galore_scale=1.0, galore_proj_type="std",
        galore_optim_per_parameter=False, galore_with_embedding=False, galore_quantization=False,
        galore_proj_quant=False, galore_proj_bits=4, galore_proj_group_size=256, galore_cos_threshold=0.4,
        galore_gamma_proj=2, galore_queue_size=5, lisa_activated_layers=0, lisa_step_interval=20,
        lora_ga_batch_size=2, lora_ga_iters=2, lora_ga_max_length=1024, lora_ga_direction="ArB2r",
        lora_ga_scale="stable", lora_ga_stable_gamma=16, fourier_n_frequency=2000, fourier_scaling=300.0,
        boft_block_size=4, boft_block_num=0, boft_n_butterfly_factor=1, boft_dropout=0.0,
        vera_rank=256, vera_projection_prng_key=0, vera_dropout=0.0, vera_d_initial=0.1,
        adapter_act="gelu", adapter_length=128, adalora_target_r=8, adalora_init_r=12, adalora_tinit=0,
        adalora_tfinal=0, adalora_deltaT=1, adalora_beta1=0.85, adalora_beta2=0.85, adalora_orth_reg_weight=0.5,
        llamapro_num_new_blocks=4, reft_rank=4, reft_intervention_type="LoreftIntervention",
    ),
}
# fmt: on
