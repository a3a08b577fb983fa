description: ms-swift's chat rows (messages, or query and response), with objects and per-message loss.
kind: chat
keys: [messages]
when: "!(json(messages)[?type(content) == 'array'])"
---
kind: chat
keys: [query || problem, response || solution]
---
kind: chat
keys: ["json(conversation)[0].human"]
