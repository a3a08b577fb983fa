description: ShareGPT and LLaMA-Factory conversations, with a list of images.
kind: chat
keys: [conversations]
when: "!image"
