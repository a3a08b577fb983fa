"""The one resize that a screenshot gets: a bicubic pass across, and one down."""

import math

from PIL import Image

from vlsft.data.images import open_screenshot
from vlsft.data.sample import Screenshot
from vlsft.gui.geometry import Size


def resample(screenshot: Screenshot, size: Size) -> Image.Image:
    from qwen_vl_utils import vision_process as qwen  # imports torch

    image = _resample_across(open_screenshot(screenshot), size.width)
    square = math.gcd(*size)  # with half of this as its patch, the library's own rounding changes nothing
    if (
        square % qwen.SPATIAL_MERGE_SIZE
        or not qwen.IMAGE_MIN_TOKEN_NUM <= size.area // square**2 <= qwen.IMAGE_MAX_TOKEN_NUM
        or max(size) > qwen.MAX_RATIO * min(size)
    ):
        return image.resize(size)  # the library would force a size of its own; this is the call that it makes
    request = {"image": image, "resized_width": size.width, "resized_height": size.height}
    return qwen.fetch_image(request, image_patch_size=square // qwen.SPATIAL_MERGE_SIZE)


def _resample_across(image: Image.Image, width: int) -> Image.Image:
    """The processor's own first pass. Pillow 13 may go down first, which moves sharp edges by 20 grey levels."""
    from torchvision.transforms.v2 import functional as vision

    if image.width == width:
        return image
    narrowed = vision.resize(vision.pil_to_tensor(image), [image.height, width], vision.InterpolationMode.BICUBIC)
    return vision.to_pil_image(narrowed)
