description: As default, with the instruction for this step (AndroidControl's "low" setting).
system: |-
  You operate a phone, a computer or a browser for the user. Give the action that carries out the instruction for this step.

  {guide}
user: |-
  Task: {goal}
  {history}Screen now: {screenshot}This step: {instruction}
history:
  actions: 10
  heading: "Steps taken:\n"
