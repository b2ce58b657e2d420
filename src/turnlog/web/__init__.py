"""The viewer, and the same transcript as one file. Pages are made on the server, and escaped."""
