description: The goal, the last 10 actions, and the 3 screenshots before the current one.
system: |-
  You operate a phone, a computer or a browser for the user. You are given the task, and then the screen after each of your actions. Give the next action.

  {guide}
user: |-
  Task: {goal}
  {history}{screenshot}
history:
  actions: 10
  screenshots: 3
  heading: "Steps taken before this screen:\n"
