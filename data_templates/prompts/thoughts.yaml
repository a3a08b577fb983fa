description: As default, and the answer starts with the dataset's reasoning where it has any.
system: |-
  You operate a phone, a computer or a browser for the user. From the task, the steps taken so far and the screenshot, reason briefly and then give the next action.

  {guide}
user: |-
  Task: {goal}
  {history}Screen now: {screenshot}
opening: "{screenshot}Task: {goal}"
history:
  actions: 10
  heading: "Steps taken:\n"
thoughts: true
