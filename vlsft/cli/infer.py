"""`vlsft infer`: the action for one screenshot, or a dataset's replies as `swift infer` writes them."""

import json
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tqdm import tqdm

from vlsft.cli.launch import prepare_then_run_on_ranks
from vlsft.console import say
from vlsft.data.chat.cells import Row, is_chat, rename_columns, unused_columns
from vlsft.data.chat.writer import ImageFiles, row_of
from vlsft.data.convention import Convention
from vlsft.data.images import probe
from vlsft.data.records import SUFFIXES, read_records
from vlsft.data.sample import Message, Origin, Problem, Sample
from vlsft.data.templates.tfrecord import is_tfrecord
from vlsft.encoding.encoder import Encoder
from vlsft.encoding.files import find_folder, is_hub_name
from vlsft.encoding.prepare import open_model, prepare_samples
from vlsft.errors import UserError
from vlsft.evaluate.drawing import draw_actions
from vlsft.evaluate.folder import writing_to
from vlsft.evaluate.job import validation_split, with_trained_coordinates
from vlsft.evaluate.outcome import answer_of, prompt_of
from vlsft.evaluate.predictions import json_line
from vlsft.gui.actions import Action
from vlsft.gui.actions_json import from_json, to_json
from vlsft.options.eval import InferOptions
from vlsft.options.parse import parse_options


class _Work(NamedTuple):
    encoder: Encoder
    samples: list[Sample]
    skipped: list[Problem]
    other_columns: dict[Origin, Row]


def run(argv: list[str]) -> int:
    options = parse_options(InferOptions, argv, prog="vlsft infer")
    for name in ("draw", "result_path"):
        if (path := getattr(options, name)) and Path(path).expanduser().exists():
            raise UserError(f"--{name} {path} exists, and is neither overwritten nor added to. Name a new file.")
    if options.image:
        return _act(options, options.image)
    return prepare_then_run_on_ranks(
        ["infer", *argv], lambda: _prepare(options), lambda work: _answer(options, work), timeout_s=options.ddp_timeout
    )


def _act(options: InferOptions, image: str) -> int:
    try:
        screenshot = probe(Path(image).expanduser())
    except ValueError as error:
        raise UserError(str(error)) from None
    history = list(map(_past_step, options.history))
    from vlsft.evaluate.agent import Agent

    reply = Agent(options).reply(screenshot.path, options.goal or "", history, options.instruction)
    for action in reply.actions:
        print(json.dumps(to_json(action)))
    if options.draw:
        with _new_file(Path(options.draw).expanduser()) as file:
            draw_actions(screenshot, reply.actions).save(file, "PNG")
    return 0


def _past_step(text: str) -> Action | str:
    if not text.lstrip().startswith("{"):
        return text
    try:
        return from_json(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise UserError(f"--history {text[:200]!r} is not an action as this command prints them: {error}") from None


def _prepare(options: InferOptions) -> _Work:
    specs = options.val_dataset or options.dataset
    encoder, convention = open_model(options)
    options = with_trained_coordinates(options, specs)
    trained = Convention.load(find_folder(options.checkpoint, options.model_revision))
    if not (options.coordinates or options.reply_coordinates or (trained and trained.frame)):
        # Nothing is scored and no frame was trained, so chat rows are passed on as ms-swift passes them.
        options = options.model_copy(update={"coordinates": "as_written"})
    prepared = prepare_samples(
        specs, options, encoder, convention, held_out=bool(options.val_dataset), need_answers=False
    )
    samples = prepared.samples if options.val_dataset else validation_split(prepared.samples, options)
    if options.val_dataset_sample and options.val_dataset_sample < len(samples):
        chosen = random.Random(options.data_seed).sample(range(len(samples)), options.val_dataset_sample)
        samples = [samples[index] for index in sorted(chosen)]
    other_columns = {} if options.remove_unused_columns else _other_columns(samples, options)
    return _Work(encoder, samples, prepared.problems, other_columns)


def _other_columns(samples: list[Sample], options: InferOptions) -> dict[Origin, Row]:
    wanted, found = {sample.origin for sample in samples}, {}
    for file in {Path(origin.file) for origin in wanted}:
        if file.suffix.lower() not in SUFFIXES and is_tfrecord(file):
            continue
        for record in read_records(file):
            if not isinstance(record, Problem) and record[0] in wanted:
                row = rename_columns(record[1], options.columns)
                if is_chat(row, need_answers=False):
                    # Parquet also holds dates and bytes, and a table's empty cell is NaN.
                    text = json.dumps(unused_columns(row), default=str)
                    found[record[0]] = json.loads(text, parse_constant=lambda name: None)
    return found


def _result_path(options: InferOptions) -> Path:
    if options.result_path:
        return Path(options.result_path).expanduser()
    name = options.checkpoint
    folder = Path("result", name.rpartition("/")[2]) if is_hub_name(name) else Path(name).expanduser()
    return folder / "infer_result" / f"{datetime.now():%Y%m%d-%H%M%S}.jsonl"


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """One that nothing was written to is taken away again, so that it does not block the next try."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    try:
        with file:
            yield file
    finally:
        if not path.stat().st_size:
            path.unlink()


def _answer(options: InferOptions, work: _Work) -> int:
    from vlsft.evaluate.local import LocalModel
    from vlsft.model.ranks import join_ranks

    ranks = join_ranks(options.use_cpu, options.ddp_timeout)
    path, same = _result_path(options), 0
    images = ImageFiles(path.absolute().with_name(f"{path.stem}_images"))
    with ExitStack() as held:
        file = held.enter_context(_new_file(path)) if ranks.is_first else None
        model = LocalModel(options, work.encoder, ranks)
        bar = held.enter_context(tqdm(None, "Replies", len(work.samples), leave=False, disable=None if file else True))
        for start in range(0, len(work.samples), options.write_batch_size):
            batch = work.samples[start : start + options.write_batch_size]
            own = {}
            for sample, response in model.responses(model.own_share(batch), with_loss=False):
                own[sample.id] = response.text
                bar.update(ranks.size)
            texts = {key: text for part in ranks.gather(own) for key, text in part.items()}
            same += sum(texts[sample.id] == answer_of(sample) for sample in batch)
            if file:
                with writing_to(path):
                    file.writelines(json_line(_result_row(one, texts[one.id], images, work)) for one in batch)
                    file.flush()
    if ranks.is_first:
        if work.skipped:
            with _new_file(path.with_name(f"{path.stem}_skipped_rows.jsonl")) as skipped:
                skipped.writelines(json_line(asdict(problem)) for problem in work.skipped)
        say(f"Wrote {len(work.samples):,} replies to {path}.")
        if options.metric:
            print(json.dumps({"acc": same / len(work.samples)}))
    return 0


def _result_row(sample: Sample, text: str, images: ImageFiles, work: _Work) -> Row:
    answered = replace(sample, messages=(*prompt_of(sample), Message("assistant", (text,), labelled=True)))
    row = {"response": text, "labels": answer_of(sample) or None, "logprobs": None, **row_of(answered, images)}
    return row | {name: value for name, value in work.other_columns.get(sample.origin, {}).items() if name not in row}
