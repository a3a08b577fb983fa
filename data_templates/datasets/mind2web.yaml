description: Multimodal-Mind2Web's Parquet files, cropped to a view of the target, and UGround's export in blocks.
keys: [annotation_id, confirmed_task, operation]

episode: annotation_id
goal: confirmed_task
step: target_action_index
id: action_uid
history: first(action_reprs, target_action_index)
image: screenshot
view: [1280, 1000]
frame: pixels

each_action: operation
action: op
actions:
  CLICK: click
  TYPE: {do: type, point: box, text: value}
  SELECT: {do: select, point: box, text: value}
# The dataset lost the target, or the screenshot, of some steps.
skip_if: >-
  !(map(&json(json(@).attributes).bounding_box_rect, pos_candidates)[?@ && @ != '-1,-1,-1,-1'])
  || !(screenshot.bytes || screenshot.path || type(screenshot) == 'string')

box:
  path: map(&json(json(@).attributes).bounding_box_rect, pos_candidates)[?@ && @ != '-1,-1,-1,-1']
  form: xywh
groups: {domain: domain}
protocol: mind2web
---
description: UGround's export of Multimodal-Mind2Web, cut into blocks.
keys: [annotation_id, task, blocks_path, target_blocks]

episode: annotation_id
goal: task
step: step
id: action_uid
history: previous_actions
image: join('', [blocks_path, '/', keys(target_blocks)[0] || '0', '.png'])
image_folders: [blocks_images/cross_task, blocks_images/cross_website, blocks_images/cross_domain]
usual_size: [1280, 1000]
frame: pixels

action: operation
actions:
  CLICK: click
  TYPE: {do: type, point: box, text: value}
  SELECT: {do: select, point: box, text: value}
skip_if: "!bbox"

box: {path: "values(target_blocks)[0]", form: xywh}
groups: {domain: domain, split: split}
protocol: mind2web
