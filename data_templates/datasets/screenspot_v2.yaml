description: ScreenSpot-v2 (corner and size, in pixels), its Parquet copy, and its recasting in the form of Pro.
keys: [img_filename || image, instruction, bbox]
when: "!(img_size && ui_type) && capture(data_file(), '(?i)spot[^/]*v2')"

id: id
instruction: instruction
image: img_filename || image
image_folders: [screenspotv2_image, images]
size: img_size
frame: pixels
box: {path: bbox, form: xywh}
groups:
  platform: platform || capture(data_file(), '_(mobile|desktop|web)[^/]*$')
  ui_type: data_type
  source: data_source
protocol: screenspot
---
description: A Parquet copy, whose boxes are corners in 0-1.
keys: [image, instruction, bbox]
when: "!img_filename && capture(data_file(), '(?i)spot[^/]*v2')"

instruction: instruction
image: image
frame: norm1
box: {path: bbox, form: xyxy}
groups:
  platform: >-
    capture(data_source, '^(?i:ios|android)$') && 'mobile'
    || capture(data_source, '^(?i:windows|macos)$') && 'desktop' || data_source && 'web'
  ui_type: data_type
  source: data_source
protocol: screenspot
---
description: ScreenSpot-v2 in the form of Pro, whose boxes are corners.
keys: [img_filename, instruction, bbox, img_size, ui_type]
when: platform == 'v2'

id: id
instruction: instruction
image: img_filename
image_folders: [screenspotv2_image, images, screenspot/images]
size: img_size
frame: pixels
box: {path: bbox, form: xyxy}
groups:
  platform: capture(application, 'mobile|desktop|web')
  ui_type: ui_type
protocol: screenspot
