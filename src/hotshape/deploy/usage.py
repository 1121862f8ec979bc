"""Moved to backends/usage.py."""

from hotshape.backends.usage import Proof as Proof
from hotshape.backends.usage import Usage as Usage
