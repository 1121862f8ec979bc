"""The job of `verify`: measure a result's winners again, and leave the result as it is."""
