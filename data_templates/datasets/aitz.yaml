description: Android in the Zoo (AITZ), with its reasoning as thoughts.
keys: [instruction, result_action_type, result_touch_yx]

episode: episode_id
goal: instruction
step: step_id
instruction: coat_action_desc
thought: coat_action_think
image: image_path
usual_size: [270, 600]
frame: norm1
axes: yx

action: result_action_type
actions:
  3: {do: type, text: result_action_text}
  4: {do: scroll, point: result_touch_yx, end: result_lift_yx, tap_within: 0.04}
  5: back
  6: home
  7: enter
  10: finished
  11: impossible

elements: {path: ui_positions, form: yxhw, frame: pixels}
groups:
  subset: capture(image_path, '^(\w+)/')
protocol: aitw
