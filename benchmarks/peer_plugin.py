"""Loaded by ms-swift 4.6, so that both trainers do the same job."""

import os

from swift.template import TEMPLATE_MAPPING
from swift.template.templates.qwen import Qwen2VLTemplate

# Labels end at <|im_end|>, as in its v3 and in vlsft.
TEMPLATE_MAPPING["qwen2_5_vl"].suffix = ["<|im_end|>"]
# It has the real vocabulary's ids built in, and a scaled model has others.
Qwen2VLTemplate.image_token_id = int(os.environ["IMAGE_TOKEN_ID"])
Qwen2VLTemplate.video_token_id = Qwen2VLTemplate.image_token_id + 1
