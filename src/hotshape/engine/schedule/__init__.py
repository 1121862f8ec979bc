"""Which task gets the next batch, and when searching must give way to confirming."""
