"""The objects that a listing shows, in one form for JSON and for prose."""

from dataclasses import dataclass, field
from functools import cached_property

from onceward.common.values import fingerprint
from onceward.policy.discovery.times import Moment
from onceward.policy.discovery.values import Value


@dataclass(eq=False)
class Item:
    source: object
    """The object as it was listed, which is a string if the listing is prose."""
    values: list[Value]
    """Its values. An entry in prose has one, which is its whole text."""
    fields: dict[str, Value]
    """Its own fields by their plain names, without those of the objects inside it."""
    id: str | None = None
    made: Moment | None = None
    says_made: bool = False
    """`made` is labelled as the time of its creation. A bare time or a `date` may be the time of something else."""
    edited: Moment | None = None
    """When it last changed, if it is known to have changed since it was made."""
    is_prose: bool = False
    is_only_a_name: bool = False
    """It is a line of a listing that gives one name on each line and nothing else."""

    @cached_property
    def identity(self) -> str:
        """A hash that names it in another reading: that of its id, or else of all that is shown of it."""
        return fingerprint(self.id or self.source)

    @cached_property
    def words(self) -> str:
        """All of its words, with a space at each end so that whole words can be searched for."""
        return f" {' '.join(value.loose for value in self.values)} "


@dataclass(slots=True)
class Page:
    items: list[Item] = field(default_factory=list)
    other_text: list[Item] = field(default_factory=list)
    """The rest of the page. It lists nothing that could be understood, but may still mention the write."""
    has_more: bool | None = None
    """What the page says about further ones, if it says anything."""
    cursor: str | None = None
    total: int | None = None
