"""What a program holds: a store, its sessions, and the blocks that are the three barriers."""
