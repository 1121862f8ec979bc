"""The tuners that ship with hotshape. Each `tuning_<name>.py` here is found without a list."""
