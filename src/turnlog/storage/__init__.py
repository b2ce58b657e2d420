"""Where logs and attachments are kept. This is the only layer that touches a disk."""
