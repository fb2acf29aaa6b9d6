"""The error for a stored value that this release cannot read."""


class Unreadable(Exception):
    """Something that the ledger holds for a step or a run is missing, damaged, or of a later release's form.

    The message says which, as a clause that begins with a small letter, and quotes none of the step's data.
    """
