"""`vlsft doctor`: what is installed, what will run, and what would be faster."""

import platform
import shutil
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from vlsft import __version__
from vlsft.errors import RunError
from vlsft.options.base import Options
from vlsft.options.parse import parse_options

SHOWN = ("torch", "torchvision", "transformers", "deepspeed", "peft", "qwen-vl-utils", "pillow")
EXTRAS = ("flash-attn", "tensorboard", "wandb")


class DoctorOptions(Options):
    """Show versions, devices, the attention kernels that can be used, and what to install to go faster."""


def run(argv: list[str]) -> int:
    parse_options(DoctorOptions, argv, prog="vlsft doctor")
    _print([("vlsft", __version__), ("python", f"{platform.python_version()} on {platform.platform(terse=True)}")])
    _print([(name, _version(name) or "not installed") for name in (*SHOWN, *EXTRAS)])
    if unmet := list(_unmet_requirements()):
        raise RunError(f"the installation is incomplete. Run: pip install {' '.join(map(repr, unmet))}")
    try:
        _print(list(_machine()))
    except (ImportError, OSError) as error:
        raise RunError(f"PyTorch is installed and does not load: {error}") from None
    return 0


def _print(rows: list[tuple[str, str]]) -> None:
    for name, value in rows:
        print(f"{name:<15}{value}")


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _unmet_requirements() -> Iterator[str]:
    declared = [line for found in metadata.distributions(name="vlsft") for line in found.requires or []]
    for wanted in map(Requirement, dict.fromkeys(declared)):
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            version = _version(wanted.name)
            if version is None or not wanted.specifier.contains(version, prereleases=True):
                yield f"{wanted.name}{wanted.specifier}"


def _machine() -> Iterator[tuple[str, str]]:
    import torch

    from vlsft.model.devices import GIB, capacity_bytes
    from vlsft.model.fused import can_compile
    from vlsft.model.kernel_choice import BLOCKWISE, VARLEN, candidates

    cpu = torch.device("cpu")
    vectors = torch.backends.cpu.get_cpu_capability()
    yield "cpu", f"{torch.get_num_threads()} threads, {vectors}, {capacity_bytes(cpu) / GIB:.0f} GiB"
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for gpu in gpus:
        capability = ".".join(map(str, torch.cuda.get_device_capability(gpu)))
        yield str(gpu), f"{torch.cuda.get_device_name(gpu)}, {capacity_bytes(gpu) / GIB:.0f} GiB, sm {capability}"
    if not gpus:
        yield "gpu", "none"
    kernels = list(candidates(gpus[0] if gpus else cpu, torch.bfloat16))
    yield "attention", "; ".join(kernels) or BLOCKWISE
    yield "ranks", f"talk over {'NCCL' if gpus else 'gloo'}"

    if not gpus and shutil.which("nvidia-smi"):
        fault = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        yield "to go faster", f"nvidia-smi is here, and torch sees no GPU. This torch {fault}."
    elif not gpus:
        yield "to go faster", "use a CUDA GPU; no package speeds up the CPU path"
    elif torch.cuda.get_device_capability(gpus[0])[0] < 8:
        yield "to go faster", "use an Ampere or later GPU, which has bf16 and the flash kernels"
    elif kernels == [VARLEN]:
        rebuild = " --force-reinstall --no-deps" if _version("flash-attn") else ""
        yield "to go faster", f"try pip install --no-build-isolation{rebuild} flash-attn"
    if gpus and not can_compile():
        yield "to go faster", "install gcc and Python's headers (python3-dev), which the fused kernels need"
    if len(gpus) > 1:
        yield "to go faster", f"set NPROC_PER_NODE={len(gpus)} to use every GPU"
