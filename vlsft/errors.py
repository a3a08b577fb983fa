"""Failures that the command line reports as one message, without a traceback."""


class VlsftError(Exception):
    """A failure whose message names the cause and, where there is one, the way out."""

    exit_status = 1


class UserError(VlsftError):
    """A bad option, file or row."""

    exit_status = 2


class RunError(VlsftError):
    """A run that had started cannot go on: a full disk, a vanished image, no memory."""
