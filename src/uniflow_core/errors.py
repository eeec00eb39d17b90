"""The one exception that callers are expected to catch."""


class UniflowError(Exception):
    """A problem that the user can mend. The message is one line: the cause, then the remedy."""
