description: AMEX as downloaded (instruction_anno, element_anno, screenshot), or a manifest of one episode.
keys: [instruction, "steps[0].touch_coord", "steps[0].action"]
records_folder: instruction_anno

episode: episode_id
goal: instruction
steps: steps
step: step_id
image: image_path || screenshot_name
image_folders: [screenshot, screenshot/screenshot, screenshot/AMEX/screenshot, screenshots]
size: device_dim
usual_size: [1080, 2400]
frame: pixels

action: action
actions:
  TAP: {do: click, point: touch_coord}
  SWIPE: {do: scroll, point: touch_coord, end: lift_coord, tap_within: 0}
  TYPE: {do: type, text: type_text}
  PRESS_BACK: back
  PRESS_HOME: home
  PRESS_ENTER: enter
  TASK_COMPLETE: finished
  TASK_IMPOSSIBLE: impossible
skip_if: action == 'TYPE' && type_text == ''

box:
  path: sidecar('element_anno', image_path || screenshot_name).clickable_elements[*].bbox
  form: xyxy
  at_point: true
  max_share: 0.65
