"""A checkpoint as a model to hand on: published tensor names, the processor, and a card that says how to prompt it."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import torch

from vlsft.console import say
from vlsft.data.convention import Convention
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.files import is_hub_name, read_json
from vlsft.encoding.spec import ModelSpec, read_spec
from vlsft.errors import RunError, UserError
from vlsft.model.load import adapter_folders, attach_adapters, load_base, merge_adapters, weights_dtype
from vlsft.model.save import weight_files, write_companions
from vlsft.model.tensor_files import write_tensors
from vlsft.options.export import ExportOptions
from vlsft.options.model import ModelOptions
from vlsft.train import folders
from vlsft.train.checkpoint.manifest import MANIFEST_FILE, check_files, read_manifest
from vlsft.train.checkpoint.optimizer_state import tensor_files
from vlsft.train.model_card import model_card


def export(options: ExportOptions) -> Path:
    """The folder appears complete or not at all."""
    opening = ModelOptions(model=options.model, adapters=options.adapters, torch_dtype=options.torch_dtype)
    spec = read_spec(opening.model_source(), options.model_revision)
    adapters = adapter_folders(spec, opening)
    if options.merge_lora and not adapters:
        raise UserError("--merge_lora true needs an adapter: name it with --adapters")
    if len(adapters) > 1 and not options.merge_lora:
        raise UserError("several adapters make one export only with --merge_lora true")
    source = adapters[-1] if adapters else spec.folder
    target = _target(options, source)
    for folder in (spec.folder, *adapters):
        _check_weights(folder)
    recorded = Convention.load(source)
    convention = _with_limits(recorded or _swift_convention(source), options, spec, source)

    model: Any = load_base(spec, weights_dtype(spec, opening), torch.device("cpu"))
    if adapters and not options.merge_lora:
        say("The export is an adapter, which needs its base. --merge_lora true makes a whole model.")
        model = attach_adapters(model, adapters)
    else:
        model = merge_adapters(model, adapters)
    files = weight_files(model, options.max_shard_size)
    staged = folders.staging_path(target)
    try:
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        for name, tensors in files.items():
            write_tensors(staged / name, tensors, tensors.values())
        write_companions(staged, model, files, spec, convention)
        if recorded:
            convention.save(staged)
        card = model_card(
            spec, convention, source, recorded=bool(recorded), adapter=bool(adapters) and not options.merge_lora
        )
        (staged / "README.md").write_text(card, encoding="utf-8")
        folders.publish(target)
    except OSError as error:
        raise RunError(f"cannot write {target}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return target


def _target(options: ExportOptions, source: Path) -> Path:
    if options.output_dir is None and is_hub_name(options.adapters[-1] if options.adapters else str(options.model)):
        raise UserError("--output_dir is required to export a hub model")
    default = f"{source}-{'merged' if options.merge_lora else 'export'}"
    target = Path(options.output_dir or default).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Remove it, or choose another --output_dir")
    return target


def _check_weights(folder: Path) -> None:
    """Damage must not pass into an export, which has no hashes to show it. Other files may be edited or gone."""
    if (folder / MANIFEST_FILE).exists() and Convention.load(folder):
        manifest = read_manifest(folder)
        check_files(folder, manifest, tensor_files(manifest, of_optimizer=False))


def _swift_convention(source: Path) -> Convention:
    """ms-swift keeps these two in args.json alone, and its saved processor has the base's limit."""
    arguments = read_json(source / "args.json")
    return Convention(system=arguments.get("system"), max_pixels=arguments.get("max_pixels"))


def _with_limits(convention: Convention, options: ExportOptions, spec: ModelSpec, source: Path) -> Convention:
    limits = {}
    for name in ("min_pixels", "max_pixels"):
        trained, given = getattr(convention, name), getattr(options, name)
        if trained and given and trained != given:
            raise UserError(
                f"{source} was trained with {name} {trained}, but --{name} or {name.upper()} says {given}. "
                "An export keeps the trained limit: leave that setting out"
            )
        limits[name] = trained or given
    # The encoder also adds the template's end of turn to the spec's stop tokens.
    return dataclasses.replace(convention, **Encoder(spec, **limits).limits._asdict())
