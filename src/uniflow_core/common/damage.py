"""Telling a file's damage from what else can keep it from being read."""

import errno

from uniflow_core.common.errors import UniflowError, is_out_of_memory


def is_damage(error: Exception) -> bool:
    """Say whether a parser's error is the fault of a file's contents. That surfaces as almost any kind of error.

    The system's own errors, such as for permissions, are not, unless a damaged length has led to an invalid seek.
    """
    if isinstance(error, UniflowError | ImportError) or is_out_of_memory(error):
        return False
    return not isinstance(error, OSError) or error.errno in (None, 0, errno.EINVAL)
