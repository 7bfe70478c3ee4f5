"""What a user can ask for in a comment that starts with `# adgen:`."""

from adgen.structs import struct


@struct
class Checkpoint:
    """The reverse sweep runs this again instead of storing it."""

    snapshots: int | None = None  # of a loop's state; None leaves the number to adgen


@struct
class FixedPoint:
    """The loop iterates to convergence, so only its last state matters."""


Directive = Checkpoint | FixedPoint
