description: LLaVA conversations, with one image or several.
kind: chat
keys: [conversations]
when: image
