import random

import pytest
from PIL import Image
from transformers import AutoImageProcessor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from vlsft.gui.frames import scale_of
from vlsft.gui.geometry import Point, Size
from vlsft.gui.resize import AreaLimits

CAPS = [200704, 1000000, 1003520, 12845056]


@pytest.mark.parametrize("factor", [28, 32])
@pytest.mark.parametrize("cap", CAPS)
def test_every_half_way_side_rounds_as_in_the_processor(factor, cap):
    rng = random.Random(0)
    halves = range(factor // 2, 5200, factor)
    sizes = [Size(side, other) for side in halves for other in (factor + factor // 2, 1022, 2400)]
    sizes += [Size(rng.randint(27, 5200), rng.randint(27, 5200)) for _ in range(500)]
    for size in [*sizes, *(Size(*reversed(size)) for size in sizes), Size(10, 1000), Size(1, 1)]:
        height, width = smart_resize(size.height, size.width, factor, 3136, cap)
        assert AreaLimits(factor, 3136, cap)(size) == (width, height), size


@pytest.mark.parametrize(
    ("size", "cap", "seen"),
    [((1522, 1022), 12845056, (1512, 1008)), ((1080, 2400), 1003520, (672, 1484)), ((30, 20), 200704, (84, 56))],
)
def test_the_size_is_that_of_the_processors_grid(tiny_model, size, cap, seen):
    processor = AutoImageProcessor.from_pretrained(tiny_model, size={"shortest_edge": 3136, "longest_edge": cap})
    _, rows, columns = processor(Image.new("RGB", size))["image_grid_thw"][0].tolist()
    assert AreaLimits(28, 3136, cap)(Size(*size)) == (columns * 14, rows * 14) == seen


def test_a_sliver_is_refused():
    with pytest.raises(ValueError, match="10x2001"):
        AreaLimits(28, 3136, 200704)(Size(10, 2001))


def test_a_tap_is_written_in_resized_pixels_and_read_back_within_one():
    scale = scale_of("resized", Size(1080, 2400), AreaLimits(28, 3136, 1003520))
    assert scale.write(Point(540, 1200)) == (336, 742)
    assert scale.read(336, 742) == pytest.approx((540, 1200), abs=1)
