"""One module for each format. `workload/reading.py` chooses among them."""
