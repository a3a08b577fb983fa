description: AndroidControl's TFRecords, their JSON decodings, and the exports of UI-S1 and UI-R1.
keys: [goal, screenshots, actions, episode_id]
splits: splits.json

episode: episode_id
goal: goal
# The last screenshot has no action, and so is no step.
step_lists:
  call: actions
  screenshot: screenshots
  tree: accessibility_trees
  width: screenshot_widths
  height: screenshot_heights
  step_instruction: step_instructions
instruction: text(step_instruction) == '' && goal || step_instruction
image: screenshot
image_folders: [screenshots, images]
size: [width, height]
usual_size: [1080, 2400]
frame: pixels
scroll: content

each_action: call
action: action_type
actions:
  click: {do: click, point: [x, y]}
  long_press: {do: long_press, point: [x, y]}
  scroll: {do: scroll, direction: direction}
  input_text: {do: type, text: text}
  open_app: {do: open_app, text: app_name}
  navigate_back: back
  navigate_home: home
  wait: wait

box: {path: tree_boxes(tree).clickable, form: xyxy, at_point: true, max_share: 0.65}
elements: {path: tree_boxes(tree).all, form: xyxy, at_point: true}
protocol: android_control
---
description: UI-S1's export of AndroidControl.
keys: [goal, "steps[0].action_content"]

episode: episode_id || capture(steps[0].screenshot, '(\d+)_\d+\.\w+$') || goal
goal: goal
steps: steps
instruction: text(step_instruction) == '' && goal || step_instruction
image: screenshot
image_folders: [images]
usual_size: [1080, 2400]
frame: pixels
scroll: content

each_action: action_content
action: action == 'terminate' && (status || 'success') || action == 'system_button' && button || action
actions:
  click: {do: click, point: coordinate}
  long_press: {do: long_press, point: coordinate, seconds: time}
  # The points are made up. The test file keeps the label, and the training file draws its line towards the label's side.
  swipe: {do: scroll, direction: "check_options.direction || swipe_direction(coordinate, coordinate2)"}
  type: {do: type, text: text}
  open: {do: open_app, text: text}
  wait: {do: wait, seconds: time}
  Back: back
  Home: home
  Enter: enter
  Menu: recent
  success: finished
  failure: impossible
context_if: is_successful == `false` && action_content.status == 'success'

box: {path: action_content.bbox || check_options.candidate_bbox, form: xyxy, at_point: true, max_share: 0.65}
elements: {path: action_content.bbox || check_options.candidate_bbox, form: xyxy, at_point: true}
protocol: android_control
---
description: UI-R1's export of AndroidControl, which has step instructions and no goals.
keys: [image, task, gt.action_type]

episode: capture(image, 'episode_(\d+)') || image
step: capture(image, 'screenshot_(\d+)')
# Some instructions are empty, and published figures count those steps too.
instruction: task || 'Take the next step.'
image: image
image_folders: [images, screenshots]
usual_size: [1080, 2400]
frame: pixels
scroll: content

each_action: gt
action: action_type
actions:
  click: {do: click, point: [x, y]}
  long_press: {do: long_press, point: [x, y]}
  scroll: {do: scroll, direction: direction}
  input_text: {do: type, text: text}
  open_app: {do: open_app, text: app_name}
  navigate_back: back
  navigate_home: home
  wait: wait
protocol: android_control
---
description: OS-Atlas's export of AndroidControl, as chat rows.
kind: chat
keys: [conversations, image]
by_name_only: true
frame: norm1000
