"""The job of `verify`: measure a result's winners again, and retire those that are wrong."""
