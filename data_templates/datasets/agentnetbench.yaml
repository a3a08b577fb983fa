description: AgentNetBench's tasks, with boxes and the alternative answers.
keys: [task_id, "steps[0].ground_truth_actions"]

episode: task_id
goal: high_level_task_description || user_task_description
steps: steps
step: step_num
instruction: inner_monologue.low_level_instruction
thought: inner_monologue.thought
image: image
image_folders: [images]
frame: norm1

each_action: ground_truth_actions
action: type == 'terminate' && params.status || type
actions:
  click: {do: click, point: params.position}
  doubleClick: {do: double_click, point: params.position}
  tripleClick: {do: triple_click, point: params.position}
  triple_click: {do: triple_click, point: params.position}
  rightClick: {do: right_click, point: params.position}
  middleClick: {do: middle_click, point: params.position}
  moveTo: {do: move, point: params.position}
  dragTo: {do: drag, end: params.position}
  scroll: {do: scroll, point: params.position, wheel: params.amount || params.pixels}
  hscroll: {do: scroll, point: params.position, sideways_wheel: params.amount || params.pixels}
  write: {do: type, text: params.content || params.text}
  press: {do: key, keys: params.keys}
  hotkey: {do: key, keys: params.keys}
  wait: wait
  success: finished
  failure: impossible
  fail: impossible

box: {path: "ground_truth_actions[].metadata.bboxes[].rel_bbox", form: xywh}
alternatives: "alternative_options[?@].{ground_truth_actions: @}"
groups: {platform: meta_info.system, domain: meta_info.domain}
protocol: agentnetbench
