"""Fine-tune and evaluate vision-language models on GUI navigation."""

__version__ = "0.1.0"
