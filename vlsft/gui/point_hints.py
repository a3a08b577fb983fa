"""Numbers that may be points, in forms that do not say so. They are never rewritten: they only stop a run."""

import re

from vlsft.gui.point_forms import NUMBER, POINTING_VERB, TYPED_TEXT, scan

_PAIR = rf"""({NUMBER})["']?(?:\s*+[,;]\s*+["']?| ++)({NUMBER})"""
# The value of a key, or the arguments of a call. A size or a colour has the same shape.
_IN_CODE = re.compile(
    rf"""(?:(?<!size)(?<!resolution)(?:["']\s*+:|\s?=)\s*+["']?[(\[]|(?<=\w)(?<!rgb)(?<!rgba)\()[\s(\["']*+{_PAIR}"""
    rf"""|(?<![a-z])[a-z]{{0,12}}x\d?["']\s*+:\s*+({NUMBER})\s*+,\s*+["']\w{{0,12}}y\d?["']\s*+:\s*+({NUMBER})"""
    rf"|<\|?(?:loc|x)[_-]?({NUMBER})\|?>[\s,]*+<\|?(?:loc|y)[_-]?({NUMBER})"
    rf"|\[\[{_PAIR}",
    re.IGNORECASE,
)
_IN_PROSE = re.compile(
    rf"(?<!rgb)(?<!rgba)[(\[\uff08]\s*+(?!0\d)({NUMBER})[\s,;\uff0c]++(?!0\d)({NUMBER})"
    rf"(?:\s*+,\s*+{NUMBER})*+\s*+[)\]\uff09]"
    rf"|(?:\b(?:{POINTING_VERB}|coord\w*+|position)\b|点击|坐标)[^\d\n]{{0,40}}+(?!\d{{1,3}},\d{{3}}\b){_PAIR}"
    rf"|\bx\d?\b\W{{1,6}}?({NUMBER})\D{{1,20}}?\by\d?\b\W{{1,6}}?({NUMBER})",
    re.IGNORECASE,
)
_TWO_NUMBERS = re.compile(r"\d\D{1,40}+\d")


def possible_points(text: str, *, in_prose: bool) -> list[tuple[float, float]]:
    """Pairs other than the marked points and typed text: those in code, and with `in_prose` those in sentences too."""
    rest = list(text)
    for place in scan(text).marked:
        for start, end in (place.x_span, place.y_span):
            rest[start:end] = "#" * (end - start)
    if not _TWO_NUMBERS.search(text := "".join(rest)):
        return []
    text = TYPED_TEXT.sub("#", text)
    found = [match for pattern in (_IN_CODE, _IN_PROSE)[: 1 + in_prose] for match in pattern.finditer(text)]
    return [(float(x), float(y)) for x, y in (filter(None, match.groups()) for match in found)]
