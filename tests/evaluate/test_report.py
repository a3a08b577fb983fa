import json

import pytest

from tests.support.browser import open_browser
from tests.support.evaluation import centre, grounding_set, score_saved, tap, write_lines

MARKUP = "</pre></td><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


@pytest.fixture(scope="module")
def page():
    with open_browser() as page:
        yield page


def test_the_page_filters_by_cause_draws_both_marks_and_keeps_text_as_text(page, tmp_path):
    dataset, records = grounding_set(tmp_path, 8)
    records[1] |= {"instruction": MARKUP, "id": MARKUP, "ui_type": MARKUP}
    write_lines(dataset, records)
    replies = {record["id"]: tap(*centre(record)) for record in records}
    replies |= {"s0": tap(3, 4), MARKUP: MARKUP, "s2": json.dumps({"action": "type", "text": MARKUP})}
    score_saved(tmp_path / "out", dataset, replies)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out/report.html").as_uri())

    assert page.inner_text("#step-accuracy") == "62.5%"
    assert page.inner_text("#confusion tr:nth-child(2)").split() == ["click", "6", "1", "1"]
    assert page.locator(".sample:visible").count() == 8
    assert (page.title(), page.locator("script, img").count()) == ("vlsft eval", 0)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]

    page.click("label:has-text('unparsable')")
    assert page.locator(".sample:visible pre").last.inner_text() == MARKUP
    page.click("label:has-text('missed target')")
    assert page.locator(".sample:visible").count() == 1
    picture, box, dot = (
        page.locator(f"#missed_target {part}").bounding_box() for part in ("image", ".truth rect", ".reply .dot")
    )

    def in_source_pixels(shape):
        middle = (shape["x"] + shape["width"] / 2 - picture["x"], shape["y"] + shape["height"] / 2 - picture["y"])
        return [number * 216 / picture["width"] for number in middle]

    assert in_source_pixels(box) == pytest.approx(centre(records[0]), abs=1)
    assert in_source_pixels(dot) == pytest.approx((3, 4), abs=1)


def test_ten_thousand_samples_are_all_listed_and_few_are_laid_out(page, tmp_path):
    dataset, records = grounding_set(tmp_path, 10_000, per_screen=500)
    replies = {record["id"]: tap(*centre(record)) if at % 3 else "no idea" for at, record in enumerate(records)}
    score_saved(tmp_path / "out", dataset, replies)
    report = tmp_path / "out/report.html"
    assert report.stat().st_size < 3_000_000
    page.goto(report.as_uri())
    assert page.locator(".sample").count() + page.locator("section tr:has(td)").count() == 10_000
    visible_rows = "[...document.querySelectorAll('section tr')].filter(row => row.checkVisibility()).length"
    assert page.evaluate(visible_rows) == 0
    page.click("label:has-text('unparsable (3334)')")
    page.locator("#unparsable summary").first.click()
    assert page.evaluate(visible_rows) == 251
