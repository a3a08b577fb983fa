description: AgentNet's desktop trajectories. Steps flagged as wrong or redundant are history, not labels.
keys: [task_id, "traj[0].value"]

episode: task_id
goal: instruction
steps: traj
step: index
instruction: value.action
thought: value.thought
image: image
image_folders: [images, ubuntu_images, win_mac_images]
frame: norm1

action: value.code
dialect: pyautogui
context_if: >-
  value.last_step_correct == `false` || value.last_step_redundant == `true`
  || task_completed == `false` && capture(value.code, '^computer.terminate.*success')
