description: ScreenSpot (corner and size, in pixels), and its Parquet copy.
keys: [img_filename || image, instruction, bbox]
when: "!(img_size && ui_type) && !capture(data_file(), '(?i)spot[^/]*v2')"

id: id
instruction: instruction
image: img_filename || image
image_folders: [screenspot_imgs, images]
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
when: "!img_filename && !capture(data_file(), '(?i)spot[^/]*v2')"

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
