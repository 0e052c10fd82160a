"""The exceptions of the public API."""


class InputError(ValueError):
    """The data or a parameter is invalid, so a retry will fail too. The message names the cause and the fix."""


class DataLostError(RuntimeError):
    """All replicas of cached data were lost with their executors, or scratch data was changed. A retry may succeed."""


def format_size(size: float) -> str:
    """Format `size` bytes for an error message."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
