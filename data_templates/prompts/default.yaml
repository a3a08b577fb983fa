description: The goal, the last 10 actions and the current screenshot.
system: |-
  You operate a phone, a computer or a browser for the user. From the task, the steps taken so far and the screenshot, give the next action.

  {guide}
# The steps of an episode repeat its task and history, so these come first.
user: |-
  Task: {goal}
  {history}Screen now: {screenshot}
# Grounding sets repeat the screenshot under many tasks.
opening: "{screenshot}Task: {goal}"
history:
  actions: 10
  heading: "Steps taken:\n"
