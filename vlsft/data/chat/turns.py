"""Every chat form as one list of turns, with each image at its place. A bad row raises ValueError."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vlsft.data.chat.cells import Row, as_list, as_object, as_text, image_values
from vlsft.data.chat.tools import system_with_tools, to_json, write_calls
from vlsft.data.sample import whole_text

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool_call", "function_call"), "call"),
    **dict.fromkeys(("tool", "function", "tool_response", "function_response", "observation", "observations"), "tool"),
}
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_INLINE_IMAGE = re.compile(r"<img>([^<>]+)</img>")
_UI_TARS_PLACEHOLDER = re.compile(r"<\|vision_start\|>(?:<\|image_pad\|>|\.\.\.)+<\|vision_end\|>")


@dataclass(slots=True)
class Slot:
    """The place of an image, and what the row says about it."""

    value: Any = None
    has_limits: bool = False


@dataclass(slots=True)
class Turn:
    role: str  # system, user or assistant; while reading, also call and tool
    parts: list[str | Slot]
    loss: bool | None = None  # the row's own choice


def read_turns(row: Row, system: str | None) -> tuple[list[Turn], bool]:
    """The turns of a row with standard columns, and whether it brings its own system prompt instead of `system`."""
    for medium in ("videos", "video", "audios", "audio"):
        if row.get(medium) and row[medium] != "[]":
            raise ValueError(f"it has `{medium}`, and only images are supported")
    turns = [turn for message in _messages(row) for turn in _turns_of(message)]
    own_system = row.get("system")
    if turns and turns[0].role == "system":
        own_system = _system_text(turns.pop(0))
    if not turns:
        raise ValueError("it has no user or assistant turn")
    if turns[0].role in ("assistant", "call"):
        turns.insert(0, Turn("user", []))
    turns = _fold_tools(turns)
    _place_images(turns, image_values(row))
    if own_system is not None:
        system = as_text(own_system, "the system prompt")
    if (system := system_with_tools(system, row.get("tools"))) is not None:
        turns.insert(0, Turn("system", [system]))
    for turn in turns:
        turn.parts = list(_merged(turn.parts)) or [""]
    return turns, own_system is not None


def slots_of(turns: list[Turn]) -> list[Slot]:
    return [part for turn in turns for part in turn.parts if isinstance(part, Slot)]


def _merged(parts: list[str | Slot]) -> Iterator[str | Slot]:
    """Neighbouring texts as one, without empty ones."""
    for is_text, run in itertools.groupby(parts, key=lambda part: isinstance(part, str)):
        if not is_text:
            yield from run
        elif text := "".join(map(str, run)):
            yield whole_text(text)


def _system_text(turn: Turn) -> str:
    if slots_of([turn]):
        raise ValueError("its system prompt holds an image, which belongs in a user turn")
    return "".join(map(str, turn.parts))


def _messages(row: Row) -> Iterator[Row]:
    if "messages" not in row:
        yield from _query_and_response(row)
        return
    for message in as_list(row["messages"], "`messages`"):
        message = as_object(message, "a message")
        if "role" in message or "from" in message:
            yield message
        elif roles := [key for key in message if key in _ROLES]:  # {"human": ..., "assistant": ...}
            for role in sorted(roles, key=lambda key: ("system", "user", _ROLES[key]).index(_ROLES[key])):
                yield {"role": role, "content": message[role]}
        else:
            raise ValueError(f"a message has no `role` or `from`, only {', '.join(map(str, message)) or 'nothing'}")


def _query_and_response(row: Row) -> Iterator[Row]:
    if "query" not in row:
        raise ValueError("it has no `messages`, `conversations` or `query` (--columns renames columns)")
    for pair in as_list(row.get("history"), "`history`"):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"`history` must hold [query, response] pairs, and holds {pair!r:.60}")
        yield from ({"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]})
    yield {"role": "user", "content": row["query"]}
    if (response := row.get("response", [])) != []:
        yield {"role": "assistant", "content": response[0] if isinstance(response, list) else response}


def _turns_of(message: Row) -> Iterator[Turn]:
    name = message.get("role") or message.get("from")
    if (role := _ROLES.get(str(name).strip().lower().replace("-", "_"))) is None:
        raise ValueError(f"unknown role {name!r:.40}")
    content = message["content"] if "content" in message else message.get("value")
    loss = _loss_of(message)
    calls = message.get("tool_calls") or message.get("function_call")
    if role == "call":
        yield Turn(role, [write_calls(content)], loss)
    elif role == "tool":
        yield Turn(role, _result_parts(content))
    elif isinstance(content, list):
        yield from _turns_of_blocks(role, content, loss)
    elif "loss_mask" in message and role == "user" and _UI_TARS_PLACEHOLDER.fullmatch(str(content)):
        yield Turn(role, [Slot()])
    elif content or not calls:
        yield Turn(role, [as_text(content, f"the {role} turn's content")], loss)
    if calls:
        yield Turn("call", [write_calls(calls)], loss)


def _loss_of(message: Row) -> bool | None:
    if (weight := message.get("loss_scale")) is not None and not _FLAGS.get(str(weight)):
        if str(weight) in _FLAGS:
            return False
        raise ValueError(f"a turn has `loss_scale` {weight!r:.20}, and weights other than 0 and 1 are not supported")
    for key in ("loss", "loss_mask", "weight"):
        if (flag := message.get(key)) is not None:
            if (loss := _FLAGS.get(str(flag).lower())) is None:
                raise ValueError(f"a turn has `{key}` {flag!r:.20}, which must be true or false")
            return loss
    return None


def _turns_of_blocks(role: str, blocks: list[Any], loss: bool | None) -> Iterator[Turn]:
    parts: list[str | Slot] = []
    for block in blocks:
        kind = block.get("type") if isinstance(block, dict) else None
        if kind not in ("tool_use", "tool_result"):
            parts.append(_part_of(block))
            continue
        if parts:
            yield Turn(role, parts, loss)
            parts = []
        if kind == "tool_use":
            yield Turn("call", [write_calls(block)], loss)
        else:
            yield Turn("tool", _result_parts(block.get("content")))
    if parts or not blocks:
        yield Turn(role, parts, loss)


def _result_parts(content: Any) -> list[str | Slot]:
    if isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content):
        return [_part_of(block) for block in content]
    return [content if isinstance(content, str) else to_json(content)]


def _part_of(block: Any) -> str | Slot:
    if not isinstance(block, dict):
        return as_text(block, "a content part")
    kind = block.get("type") or ("text" if block.get("text") is not None else next(iter(block), None))
    if kind in ("text", "input_text", "output_text"):
        return as_text(block.get("text"), "a text part")
    if kind not in ("image", "image_url", "input_image"):
        raise ValueError(f"it has a content part of type {kind!r:.40}, and only text and images are supported")
    source = block.get("source")
    if isinstance(source, dict) and source.get("data"):
        return Slot(f"data:;base64,{source['data']}")
    value = block.get("image") or block.get("image_url") or block.get("url") or block.get("path") or source
    return Slot(value, any(block.get(key) for key in ("min_pixels", "max_pixels", "resized_width", "resized_height")))


def _fold_tools(turns: list[Turn]) -> list[Turn]:
    """Calls join the assistant's turn, and neighbouring results make one user turn."""
    folded: list[Turn] = []
    previous = None
    for turn in turns:
        role = turn.role
        if role == "tool":
            turn.parts = ["<tool_response>\n", *turn.parts, "\n</tool_response>"]
        turn.role = {"call": "assistant", "tool": "user"}.get(role, role)
        if role in ("call", "tool") and previous == role and turn.loss in (None, folded[-1].loss):
            folded[-1].parts += ["\n", *turn.parts]
        elif role == "call" and previous == "assistant" and (turn.loss is False) == (folded[-1].loss is False):
            folded[-1].parts += turn.parts
        else:
            folded.append(turn)
        previous = role
    return folded


def _place_images(turns: list[Turn], images: list[Any]) -> None:
    """Only a user turn has placeholders: in a system prompt or an answer, `<image>` is text."""
    asking = [turn for turn in turns if turn.role == "user"]
    slots = slots_of(turns)
    if len(slots) != len(slots_of(asking)):
        raise ValueError("it has an image outside a user turn")
    if not slots:
        for turn in asking:
            turn.parts = [piece for text in turn.parts for piece in _split_at_tags(str(text), inline=not images)]
        slots = slots_of(asking)
    if not slots and asking:
        slots = [Slot() for _ in images]
        asking[0].parts[:0] = slots
    vacant = [slot for slot in slots if slot.value is None]
    if len(vacant) != len(images):
        if not vacant:
            raise ValueError("it has both image parts and an `images` column, so their order is unknown")
        raise ValueError(f"it has {len(vacant)} <image> placeholder(s) but {len(images)} image(s)")
    for slot, image in zip(vacant, images, strict=True):
        slot.value = image


def _split_at_tags(text: str, inline: bool) -> Iterator[str | Slot]:
    for index, between in enumerate(text.split("<image>")):
        if index:
            yield Slot()
        pieces = _INLINE_IMAGE.split(between) if inline else [between]
        yield from (Slot(piece) if place % 2 else piece for place, piece in enumerate(pieces))
