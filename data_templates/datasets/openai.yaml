description: OpenAI messages, whose content is a list of text and image parts.
kind: chat
keys: [messages]
when: json(messages)[?type(content) == 'array']
