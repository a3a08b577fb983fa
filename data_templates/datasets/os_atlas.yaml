description: OS-Atlas's grounding corpus (0-1 corners), and its step files as chat rows in 0-1000.
keys: [img_filename, instruction, bbox]

instruction: instruction
image: img_filename
image_folders: [images, screenshots]
frame: norm1
box: {path: bbox, form: xyxy}
groups: {ui_type: data_type}
---
description: OS-Atlas's grounding corpus, with the targets of a screenshot in one record.
keys: [img_filename, "elements[0].instruction", "elements[0].bbox"]

episode: img_filename
steps: elements
instruction: instruction
image: img_filename
image_folders: [images, screenshots]
frame: norm1
box: {path: bbox, form: xyxy}
groups: {ui_type: data_type}
---
description: OS-Atlas's step files.
kind: chat
keys: [conversations, image]
# Their keys are LLaVA's, which say nothing of the frame.
by_name_only: true
frame: norm1000
