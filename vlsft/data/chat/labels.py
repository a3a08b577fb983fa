"""Which turns of a chat row are trained on."""

from vlsft.data.chat.turns import Turn


def label_turns(turns: list[Turn], loss_scale: str) -> list[bool]:
    """An answer's own `loss` wins over --loss_scale. An empty answer is never labelled."""
    last_question = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=0)
    labels = []
    for at, turn in enumerate(turns):
        if turn.role != "assistant":
            labels.append(loss_scale == "all")
            continue
        wanted = (loss_scale != "last_round" or at > last_question) if turn.loss is None else turn.loss
        labels.append(wanted and not _is_empty(turn))
    return labels


def require_answer(turns: list[Turn], labels: list[bool]) -> None:
    answers = [labelled for turn, labelled in zip(turns, labels, strict=True) if turn.role == "assistant"]
    if not answers:
        raise ValueError("it has no answer: there is no assistant turn")
    if turns[-1].role == "assistant" and turns[-1].loss is not False and _is_empty(turns[-1]):
        raise ValueError("it has no answer: its last assistant turn is empty")
    if not any(answers):
        raise ValueError("it has no answer: no assistant turn is labelled")


def _is_empty(turn: Turn) -> bool:
    return not any(str(part).strip() for part in turn.parts)
