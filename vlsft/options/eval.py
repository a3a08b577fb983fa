"""Options of `vlsft eval`, `vlsft eval compare` and `vlsft infer`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import model_validator

from vlsft.options.base import Count, Options, flag
from vlsft.options.data import DataOptions
from vlsft.options.foreign import ForeignFlag, Unneeded, Unsupported
from vlsft.options.model import ModelOptions
from vlsft.options.swift_flags import SWIFT_DATA_FLAGS, SWIFT_MODEL_FLAGS

ProtocolName = Literal["strict", "screenspot", "aitw", "android_control", "gui_odyssey", "mind2web", "agentnetbench"]

_ENDPOINT_ONLY = {"served_model_name", "concurrency", "max_retries", "request_timeout"}
_GREEDY = "replies are decoded greedily, with no penalty"
_ELSEWHERE = "the model runs in this process; to score a server, use `vlsft eval --endpoint URL`"
_SWIFT_INFER_FLAGS: dict[str, ForeignFlag] = {
    **SWIFT_MODEL_FLAGS,
    **SWIFT_DATA_FLAGS,
    **dict.fromkeys(("top_k", "top_p", "seed"), Unneeded(_GREEDY)),
    "temperature": Unsupported(_GREEDY, (0.0,)),
    "repetition_penalty": Unsupported(_GREEDY, (1.0,)),
    "num_beams": Unsupported(_GREEDY, (1,)),
    "stop_words": Unsupported("a reply ends at the model's stop token or at --max_new_tokens"),
    "logprobs": Unsupported("only the text of a reply is kept", (False,)),
    "stream": Unneeded("replies are written whole"),
    "infer_backend": Unsupported(_ELSEWHERE, ("transformers", "pt")),
    "merge_lora": Unneeded("an adapter is applied as it is; `vlsft export` merges it"),
    "ddp_backend": Unneeded("ranks talk over NCCL on GPUs and gloo on CPUs"),
    "load_args": Unsupported("a checkpoint's prompt, frame and pixel limits are always read", (True,)),
    "load_data_args": Unsupported("name the data with --val_dataset", (False,)),
}


class GenerationOptions(DataOptions, ModelOptions):
    foreign_flags: ClassVar[Mapping[str, ForeignFlag]] = _SWIFT_INFER_FLAGS
    aliases: ClassVar[Mapping[str, str]] = {"ckpt_dir": "model"}

    max_new_tokens: Count = flag(512, "The longest reply. One that reaches it is counted as cut off.", gt=0)
    max_batch_size: int | None = flag(None, "The most replies that a rank decodes at once. Default: 64.", gt=0)

    @property
    def checkpoint(self) -> str:
        """What was trained last."""
        return self.adapters[-1] if self.adapters else self.model_source()


class EvalOptions(GenerationOptions):
    """Score a model, an endpoint or saved replies on GUI actions. `vlsft eval compare A B` compares two results."""

    split_dataset_ratio: float = flag(
        0, "Score only the validation split that `sft` made of --dataset with this ratio and --data_seed.", ge=0, lt=1
    )
    output_dir: str | None = flag(
        None, "Where the results go, and where an interrupted run continues from. Default: output/eval/DATE-TIME."
    )
    protocol: ProtocolName = flag("strict", "The rule for the headline. Strict and a dataset's own are always added.")
    predictions: str | None = flag(None, "Score this JSONL of `id` and `response`, and run no model.")
    endpoint: str | None = flag(
        None, "Ask this OpenAI-compatible server, such as http://localhost:8000/v1. Its key is in OPENAI_API_KEY."
    )
    served_model_name: str | None = flag(None, "The server's name for the model. Default: --model, as typed.")
    concurrency: int = flag(16, "The most requests that are open at once.", gt=0, le=1024)
    max_retries: int = flag(5, "How often a request is repeated after a timeout, a 429 or a 5xx.", ge=0)
    request_timeout: float = flag(600, "Seconds to wait for one reply.", gt=0)
    report_screenshots: int | None = flag(
        None, "How many samples the report draws; it lists them all. Default: 200, or 24 with --predictions.", ge=0
    )

    @model_validator(mode="after")
    def _has_data_and_one_source(self) -> Any:
        if not self.dataset and not self.val_dataset:
            raise ValueError("--dataset is required: the data to score")
        if self.split_dataset_ratio and self.val_dataset:
            raise ValueError("--split_dataset_ratio splits --dataset, and --val_dataset is scored whole. Keep one")
        if self.predictions and self.endpoint:
            raise ValueError("--predictions and --endpoint are two sources of replies. Keep one")
        if self.predictions and not (self.model or self.adapters or self.reply_coordinates):
            raise ValueError(
                "--predictions needs the frame of the replies' points: pass --reply_coordinates (pixels, norm1000 or "
                "norm1), or --model for the checkpoint that wrote them"
            )
        if self.endpoint and not self.model:
            raise ValueError(
                "--endpoint needs --model: a folder or hub name with the served model's config, processor and "
                "tokenizer. Its weights are not read"
            )
        if self.endpoint and self.adapters and not self.served_model_name:
            raise ValueError("with --adapters, pass --served_model_name, or the server would answer with the base")
        if self.endpoint:
            _check_address(self.endpoint)
        elif stray := sorted(self.model_fields_set & _ENDPOINT_ONLY):
            raise ValueError(f"--{stray[0]} goes with --endpoint")
        return self


def _check_address(endpoint: str) -> None:
    """The messages do not repeat the address, which may hold a secret."""
    address = urlsplit(endpoint)
    if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
        raise ValueError("--endpoint must be an address such as http://localhost:8000/v1")
    if address.username is not None or address.query:
        raise ValueError("--endpoint is recorded, so it may hold no password or query. Put the key in OPENAI_API_KEY")


class CompareOptions(Options):
    """The paired difference between two evaluations, and the samples that were fixed and broken."""

    positionals: ClassVar[tuple[str, ...]] = ("a", "b")

    a: str = flag(..., "The --output_dir of the first evaluation.")
    b: str = flag(..., "That of the second.")
    protocol: ProtocolName | None = flag(None, "Default: the one that both were run with, else strict.")
    format: Literal["text", "json"] = flag("text", "`json` lists every changed sample.")


class InferOptions(GenerationOptions):
    """Get the next action for a screenshot, or replies for a dataset."""

    image: str | None = flag(None, "The screenshot.")
    goal: str | None = flag(None, "What is to be done.")
    instruction: str | None = flag(None, "This step's own instruction, for prompts that have one.")
    history: list[str] = flag([], "The steps so far, oldest first: lines that this command printed, or plain text.")
    draw: str | None = flag(None, "A new PNG file, for the screenshot with the action drawn on it.")
    result_path: str | None = flag(None, "A new JSONL file for replies. Default: MODEL/infer_result/DATE-TIME.jsonl.")
    val_dataset_sample: int | None = flag(None, "Take only so many samples, chosen by --data_seed.", gt=0)
    write_batch_size: int = flag(1000, "Replies are written, in order, each time that so many are done.", gt=0)
    remove_unused_columns: bool = flag(True, "With false, a chat row's other columns are copied to its reply's line.")
    metric: Literal["acc"] | None = flag(None, "Print the share of replies that equal their labels.")

    @model_validator(mode="after")
    def _has_one_kind_of_input(self) -> Any:
        if bool(self.image) == bool(self.dataset or self.val_dataset):
            raise ValueError("pass either --image and --goal, for one action, or --val_dataset, for a file of replies")
        if self.image and self.goal is None:
            raise ValueError("--image needs --goal")
        for_image = ("goal", "instruction", "history", "draw")
        others = ("result_path", "val_dataset_sample", "metric") if self.image else for_image
        if stray := next((name for name in others if getattr(self, name)), None):
            raise ValueError(f"--{stray} goes with {'--val_dataset' if self.image else '--image'}")
        return self
