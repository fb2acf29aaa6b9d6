"""What the two values of one field show about their calls."""

from enum import Enum, auto


class Change(Enum):
    COSMETIC = auto()
    MINOR = auto()  # Shows neither that the calls are about one thing, nor that they are not.
    RELATED = auto()
    UNRELATED = auto()
    CONFLICT = auto()  # Each call names something that the other does not.
