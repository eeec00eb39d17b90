"""Connected groups inside compiled loops. Each member has a parent, and a group's root is its own."""

from uniflow_core.common.arrays import Int32
from uniflow_core.common.jit import inline, unsigned


@inline
def root_of(parent: Int32, member: int) -> int:
    """Return the root of a member's group, and shorten the way there."""
    while parent[unsigned(member)] != member:
        parent[unsigned(member)] = parent[unsigned(parent[unsigned(member)])]
        member = parent[unsigned(member)]
    return member
