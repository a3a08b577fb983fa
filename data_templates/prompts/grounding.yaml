description: The screenshot and one instruction, with no goal or history.
system: |-
  Give the action that carries out the instruction on the screenshot.

  {guide}
user: "{screenshot}{instruction}"
history:
  actions: 0
