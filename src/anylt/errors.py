"""The exceptions that anylt raises."""


class Error(Exception):
    """Base of every anylt error."""


class InvalidInput(Error, ValueError):
    """The arguments do not describe a valid operation. Nothing was written."""


class Unsupported(Error):
    """The operation is valid, but the backend or device cannot run it. Nothing was written."""


class BackendNotFound(Error):
    """The backend does not exist, or what it needs is not installed."""
