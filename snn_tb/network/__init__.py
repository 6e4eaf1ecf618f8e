"""The Brian2 network, a file per layer or mechanism."""
