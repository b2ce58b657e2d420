"""The agent behind `turnlog chat`. It is small, so that it can be read and copied."""
