description: Android in the Wild, as TFRecords or decoded to JSON.
keys: [goal_info, results/action_type]
splits: splits/standard.json

episode: episode_id
goal: goal_info
step: step_id
image: raw_pixels("image/encoded", "image/width", "image/height", "image/channels")
size: [image/width, image/height]
frame: norm1
axes: yx

action: results/action_type
actions:
  3: &type {do: type, text: results/type_action}
  4: &gesture {do: scroll, point: results/yx_touch, end: results/yx_lift, tap_within: 0.04}
  5: back
  6: home
  7: enter
  10: finished
  11: impossible
  type: *type
  dual-point gesture: *gesture
  go_back: back
  go_home: home
  enter: enter
  task_complete: finished
  task_impossible: impossible

# Detected text and icons, which are not the targets of taps.
elements: {path: image/ui_annotations_positions, form: yxhw}
groups:
  subset: capture(data_file(), '.*/(general|google_apps|install|single|web_shopping)\b')
protocol: aitw
