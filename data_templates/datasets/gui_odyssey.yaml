description: GUI-Odyssey v1 and v2 as downloaded (annotations, screenshots).
keys: [task_info, "json(steps)[0].screenshot"]
records_folder: annotations
splits: splits/random_split.json

episode: episode_id
goal: json(task_info).instruction
steps: steps
step: step
instruction: low_level_instruction
thought: intention
image: locate('screenshots', screenshot) || screenshot
size: json(device_info)
frame: norm1000

# A system button is recorded as a click whose `info` names it.
action: action == 'CLICK' && type(info) == 'string' && info || action
actions:
  CLICK: {do: click, point: "info[0]"}
  LONG_PRESS: {do: long_press, point: "info[0]"}
  SCROLL: {do: scroll, point: "info[0]", end: "info[1]", tap_within: 0}
  TEXT: {do: type, text: info}
  TYPE: {do: type, text: info}
  KEY_BACK: back
  KEY_HOME: home
  KEY_APPSELECT: recent
  KEY_RECENT: recent
  COMPLETE: finished
  INCOMPLETE: impossible
  IMPOSSIBLE: impossible

box: {path: sam2_bbox, form: xyxy}
groups:
  category: json(task_info).category
  device: json(device_info).device_name
protocol: gui_odyssey
