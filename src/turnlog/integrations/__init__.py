"""Other people's protocols. Each module imports its own framework, and nothing else does."""
