"""The errors that hotshape shows to people. Each message is a sentence with the cause and the remedy."""


class HotshapeError(Exception):
    """Something failed; the command line prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(HotshapeError):
    """A file, flag or argument is wrong."""

    exit_status = 2


class UnavailableError(HotshapeError):
    """Nothing on this machine can do what was asked: a device, library or compiler is missing."""

    exit_status = 2
