"""Loading, running and saving the model."""
