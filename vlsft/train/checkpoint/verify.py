"""Show that a checkpoint on disk is the model that was trained."""

from pathlib import Path

import torch

from vlsft.encoding.spec import read_spec
from vlsft.errors import UserError
from vlsft.model.load import load_model
from vlsft.options.model import ModelOptions
from vlsft.train.checkpoint.manifest import check_files, read_manifest
from vlsft.train.checkpoint.probe import probe_inputs, probe_logits, read_probe

# Other kernels round otherwise, and CUDA's fp32 convolutions keep only 10 bits.
_TOLERANCES = {"float32": 2e-3, "bfloat16": 5e-2}


def verify(folder: Path, base: str | None, use_cpu: bool) -> str:
    """A report, or a UserError that says what is wrong."""
    manifest = read_manifest(folder)
    check_files(folder, manifest, manifest["files"])

    trained = manifest["options"]
    if trained["tuner_type"] == "lora":
        options = ModelOptions(model=base, adapters=[str(folder)], torch_dtype=trained["torch_dtype"])
    else:
        options = ModelOptions(model=str(folder), torch_dtype=trained["torch_dtype"])
    spec = read_spec(options.model_source())
    device = torch.device("cuda" if torch.cuda.is_available() and not use_cpu else "cpu")
    logits, saved = probe_logits(load_model(spec, options, device), probe_inputs(folder), device), read_probe(folder)
    error, tolerance = float((logits - saved).norm() / saved.norm()), _TOLERANCES[trained["torch_dtype"]]
    if not error <= tolerance:
        cause = f"its base {spec.name} has changed, or " if options.adapters else ""
        versions = ", ".join(f"{name} {number}" for name, number in manifest["versions"].items())
        raise UserError(
            f"the files of {folder} are whole, but its logits differ from those at save time by {error:.2g} "
            f"(relative; {tolerance:g} is allowed): {cause}the libraries compute otherwise than {versions}"
        )
    size = sum(file["bytes"] for file in manifest["files"].values())
    return (
        f"{folder} is sound.\n"
        f"  step {manifest['step']:,}, {manifest['tokens']:,} tokens, "
        f"{'with' if manifest['optimizer_saved'] else 'without'} optimizer state\n"
        f"  {len(manifest['files'])} files ({size / 1e6:,.1f} MB) have their saved sha256\n"
        f"  the reloaded model's logits differ from those at save time by {error:.1g} (relative)"
    )
