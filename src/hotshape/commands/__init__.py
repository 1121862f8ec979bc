"""One typed function for each command, which returns a record."""
