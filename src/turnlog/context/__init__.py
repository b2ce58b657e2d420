"""Messages in the providers' shapes: requests on the way out, and replies on the way in."""
