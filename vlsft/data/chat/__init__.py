"""Chat rows: ms-swift, ShareGPT, LLaVA, OpenAI and UI-TARS."""
