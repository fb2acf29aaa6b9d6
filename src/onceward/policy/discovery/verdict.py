"""Saying what the objects that a found lookup has listed prove about a write.

A wrong "it took effect" loses a write, and a wrong "it is absent" duplicates one. So whatever falls short of the
evidence that is asked for here leaves the write in doubt.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from onceward.common.values import Json
from onceward.policy import conversations, outcomes
from onceward.policy.discovery import ages, documents
from onceward.policy.discovery.ages import Age, Clock, Known
from onceward.policy.discovery.items import Item
from onceward.policy.discovery.matching import has_same_shape, is_placed_like, likeness, may_be_same_place
from onceward.policy.discovery.search import Search
from onceward.policy.discovery.topics import nouns_of
from onceward.policy.discovery.values import Value, Written
from onceward.policy.lookups import Basis, Finding, Kind
from onceward.policy.repeats import Presence
from onceward.policy.step import Step


@dataclass(frozen=True)
class Write:
    """A step of the tool that is looked up, with what the ledger knows of its object."""

    step: Step
    arguments: Json
    result: object
    """Its reply, or what a lookup found in its place."""
    is_whole: bool = True
    """False once the ledger has erased or dropped some of its values, so that its object may no longer look like it."""

    @cached_property
    def ids(self) -> set[str]:
        if self.step.state != "confirmed":
            return set()
        return documents.ids_in(self.result) | set(filter(None, [self.step.external_id]))


@dataclass(frozen=True)
class History:
    """What other readings of the same tool have shown about a search's objects."""

    was_absent: bool = False
    """At some time since the send, nothing matched."""
    unchanged: Set[Item] = frozenset()
    """These look-alikes were there before the send."""
    added: Set[Item] = frozenset()
    """These were not."""


class Evidence:
    """A search's objects, sorted into those that other steps made and those that may be this write's."""

    def __init__(self, search: Search, step: Step, others: Sequence[Write], history: History | None = None) -> None:
        self._search = search
        self._history = history or History()
        self._step = step
        self._owners: dict[Item, Write] = {}
        self._contested: set[Item] = set()
        """The objects that another step may have made, where nothing shows whether it did."""
        self._others = [(other, view) for other in others if (view := self._view_of(other))]
        for other, view in self._others:
            if self._lists_the_same(view):
                self._find_object_of(other, view.written)
            else:
                self._find_stray_object_of(other, view.written)
        for other in others:
            if not other.is_whole and not self.shows(other):
                self._contest_objects_of(other)

        known = [
            Known(item, owner.step.first_sent or 0, owner.step.changed)
            for item, owner in self._owners.items()
            if owner.step.reason == "answered" and not item.edited
        ]
        self._clock = Clock(known, search.ended, trusts_bare_times=not search.written.has_times)
        earlier = [item for item, owner in self._owners.items() if owner.step.changed <= search.sent]
        self._numbered_before = ages.numbered_before(search.items, earlier)
        self._dated_before = ages.dated_before(search.items, earlier)
        self._created_before: set[Item] = set()
        """The objects that are well older than that of a step which had ended by the send."""
        self._is_proved_elsewhere = False
        for item, owner in self._owners.items():
            self._compare_times_with(item, owner.step)

    def add_witness(self, write: Write, listing: Search) -> None:
        """Take in the reading that `witness` asked for."""
        for item in Evidence(listing, self._step, [write])._owners:
            self._is_proved_elsewhere = True
            self._compare_times_with(item, write.step)

    def finding(self, *, discreet: bool = False) -> Finding:
        """`discreet`: show only the ids and the times of matches."""
        search = self._search
        if search.reading.error:
            return Finding("failed", search.reading)
        unowned = [item for item in search.items if item not in self._owners and not self._is_too_old(item)]
        alike = {item: like for item in unowned if (like := likeness(item, search.written)) != "different"}
        made_since = [item for item, like in alike.items() if like == "same" and self._is_new(item)]
        if made_since and self._contested.isdisjoint(made_since) and not search.reading.unsure:
            basis: Basis = "before" if any(map(self._is_new_only_by_baseline, made_since)) else "time"
            return self._with_matches("found" if len(made_since) == 1 else "several", made_since, basis, discreet)
        # The write may have changed an object that was there, although its tool's name says that it makes one.
        changed = [item for item in search.items if item.edited and item.edited.latest >= search.sent]
        rest = [item for item in (*changed, *search.other_text) if item not in alike]
        mentions = [item for item in rest if likeness(item, search.written) != "different"]
        if alike or mentions:
            return self._with_matches("maybe", [*alike, *mentions], None, discreet)

        fresh = [item for item in unowned if self._may_be_new(item) and item not in self._contested]
        if not self._could_show_absence() or any(item.edited for item in fresh):
            return Finding("inconclusive", search.reading)
        # Until the lookup has found a write, nothing shows that the server keeps the write's values as they were sent.
        has_found_a_write = self._is_proved_elsewhere or self._finds_an_earlier_write()
        is_proved = has_found_a_write or (self._lists_such_objects() and not fresh)
        return Finding("none" if is_proved else "inconclusive", search.reading)

    def lists_a_match(self) -> bool:
        """Whether any object has the write's values, however old it is and whoever made it."""
        return any(likeness(item, self._search.written) == "same" for item in self._search.items)

    def undated_matches(self) -> list[Item]:
        """The objects that have the write's values, belong to no other step, and are listed with no time."""
        undated = [item for item in self._search.items if item.made is None and item not in self._owners]
        return [item for item in undated if likeness(item, self._search.written) == "same"]

    def has_match_from_before(self) -> bool:
        """Whether an object like the write is dated before the send, which a `witness` might show to be true."""
        search = self._search
        dated = [item for item in search.items if item.made and item.says_made and item.made.latest < search.sent]
        unowned = [item for item in dated if item not in self._owners]
        return any(likeness(item, search.written) != "different" for item in unowned)

    def needs_baseline(self) -> bool:
        """Whether the listing shows such objects, but with no times, or with times that do not tell a match's age."""
        search = self._search
        if search.reading.error or search.filled.searches:
            return False
        matches = [item for item in search.items if likeness(item, search.written) == "same"]
        match_ages = {self._age(item) for item in matches if item not in self._owners}
        if "unknown" in match_ages and "new" not in match_ages:
            return True
        # Of a bare id, not even a baseline could show that it is the write's.
        shows_more_than_ids = any(str(value.value) != item.id for item in search.items for value in item.values)
        return shows_more_than_ids and not any(item.made for item in search.items)

    def witness(self) -> tuple[Write, Search] | None:
        """An earlier write to another place, such as another project, whose finding would prove the lookup."""
        if not self._could_show_absence():
            return None
        earlier = self._earlier_writes()
        if any(self._lists_the_same(view) for _, view in earlier):
            return None
        for other, view in earlier:
            is_callers_own = (other.step.tenant, other.step.principal) == (self._step.tenant, self._step.principal)
            if is_callers_own and other.is_whole and self._is_placed_alike(view):
                return other, view
        return None

    def shows(self, write: Write) -> bool:
        """Whether the listing has the object of one of the confirmed steps that were given."""
        return any(owner is write for owner in self._owners.values())

    def _view_of(self, other: Write) -> Search | None:
        return Search.of(self._search.candidate, other.arguments, other.step.first_sent or 0)

    def _lists_the_same(self, view: Search) -> bool:
        return view.filled.arguments == self._search.filled.arguments

    def _is_placed_alike(self, view: Search) -> bool:
        """Whether a listing that shows the other write's object would show this one's too."""
        theirs, ours = view.written.placement, self._search.written.placement
        has_same_fields = {value.path for value in theirs} == {value.path for value in ours}
        return has_same_fields and all(map(self._is_listed_whatever_it_is, theirs ^ ours))

    def _is_listed_whatever_it_is(self, value: Value) -> bool:
        """A list of sent mail covers every recipient, and a list of all invoices covers every customer."""
        candidate = self._search.candidate
        if value.name in ("to", "cc", "bcc", "recipient", "recipients"):
            return "sent" in nouns_of(candidate.name)
        return candidate.lists_all and value.is_identifier and not value.names_a_place

    def _find_object_of(self, other: Write, written: Written) -> None:
        step = other.step
        free = [item for item in self._search.items if item not in self._owners]
        alike = [item for item in free if likeness(item, written) == "same"]
        own = [item for item in alike if item.id in other.ids]
        if not own and step.state == "confirmed":
            # With no id to go by, it is the one like it, unless that could as well be the write's in doubt.
            theirs = [item for item in alike if self._cannot_be_ours(item, step) and _was_made_during(item, step)]
            own = theirs if len(theirs) == 1 else []
        if own:
            self._owners[own[0]] = other
        else:
            self._contested.update(alike)

    def _contest_objects_of(self, other: Write) -> None:
        """Its values cannot be compared, so any object like ours that has its id or its time may be its own."""
        for item in self._search.items:
            may_be_its = item.id in other.ids or _was_made_during(item, other.step)
            if may_be_its and likeness(item, self._search.written) != "different":
                self._contested.add(item)

    def _find_stray_object_of(self, other: Write, written: Written) -> None:
        """A write to another place is listed too if the server ignores a filter, or if the place has two names.

        Each place may count its own ids, so an object that is also like this write may be either step's.
        """
        ours = self._search.written
        may_be_here = not other.ids and may_be_same_place(ours, written)
        for item in self._search.items:
            if not (may_be_here or item.id in other.ids) or likeness(item, written) != "same":
                continue
            if other.step.state == "confirmed" and not _was_made_during(item, other.step):
                continue
            if likeness(item, ours) == "same":
                self._contested.add(item)
            elif item.id in other.ids:
                self._owners.setdefault(item, other)

    def _cannot_be_ours(self, item: Item, other: Step) -> bool:
        """Whether an object that is like another step's can only be that step's."""
        was_there_before = item.made is not None and item.made.latest < self._search.sent
        # If the other step was still running, its own object may be one that came after the baseline.
        was_in_baseline = item in self._history.unchanged and other.changed <= self._step.created
        return was_there_before or was_in_baseline or likeness(item, self._search.written) != "same"

    def _compare_times_with(self, item: Item, owner: Step) -> None:
        if owner.changed <= self._search.sent and _was_made_during(item, owner):
            self._created_before |= ages.created_well_before(self._search.items, item)

    def _age(self, item: Item) -> Age:
        if item in self._numbered_before or item in self._history.unchanged:
            return "old"
        age = self._clock.age(item, self._search.sent)
        return "old" if age == "unknown" and item in self._created_before else age

    def _is_new(self, item: Item) -> bool:
        age = self._age(item)
        return age == "new" or (age == "unknown" and (self._history.was_absent or item in self._history.added))

    def _is_new_only_by_baseline(self, item: Item) -> bool:
        return self._age(item) != "new" and item in self._history.added

    def _is_too_old(self, item: Item) -> bool:
        """Whether the object cannot be this write's. For an exact match, allow that either clock may have been set."""
        if self._search.may_be_backdated:
            return item in self._history.unchanged
        if self._age(item) != "old" or item in self._history.added:
            return False
        known_to_be_older = (self._numbered_before, self._dated_before, self._created_before, self._history.unchanged)
        if any(item in objects for objects in known_to_be_older):
            return True
        is_exact_match = likeness(item, self._search.written) == "same"
        return not is_exact_match or self._clock.age(item, self._search.sent - ages.MAX_CLOCK_STEP) == "old"

    def _may_be_new(self, item: Item) -> bool:
        return self._age(item) == "new" or (item.made is not None and item.made.latest >= self._search.sent)

    def _could_show_absence(self) -> bool:
        search = self._search
        may_be_out_of_period = search.filled.filters_by_time and search.written.has_times
        if search.may_be_backdated:
            has_all_new = search.reading.complete and search.read_back_to is None
        else:
            has_all_new = search.reading.complete or self._reaches_past_an_earlier_write()
        is_whole = has_all_new and not search.filled.searches and not may_be_out_of_period
        return is_whole and bool(search.written.main) and (search.candidate.makes_new or self._would_have_made_one())

    def _reaches_past_an_earlier_write(self) -> bool:
        """What is cut off the end of a listing that is newest first is older still, and cannot be this write's."""
        items = self._search.items
        return ages.is_newest_first(items) and items[-1] in self._created_before

    def _would_have_made_one(self) -> bool:
        """A tool that saves or appends has been seen to make an object, and none is there for this write to change."""
        search = self._search
        has_made_one = any(
            item.says_made and item.id in owner.ids and _was_made_during(item, owner.step)
            for item, owner in self._owners.items()
        )
        names_an_object = any(value.is_identifier for value in search.written.values)
        has_look_alike = any(likeness(item, search.written) != "different" for item in search.items)
        return has_made_one and not names_an_object and not has_look_alike

    def _earlier_writes(self) -> list[tuple[Write, Search]]:
        """The confirmed steps from before this one, newest first, whose objects the listing has got back to."""
        since = self._search.read_back_to or 0
        return [
            (other, view)
            for other, view in self._others
            if other.step.state == "confirmed" and other.step.seq < self._step.seq and other.step.changed >= since
        ]

    def _finds_an_earlier_write(self) -> bool:
        """The latest write like this one must be there. If only an older one is, the listing may be out of date."""
        for other, view in self._earlier_writes():
            if self._lists_the_same(view) and self._is_placed_alike(view):
                return self.shows(other)
        return False

    def _lists_such_objects(self) -> bool:
        search = self._search
        if self._earlier_writes() or not search.candidate.lists_all:
            return False
        return any(
            has_same_shape(item, search.written) and is_placed_like(item, search.written) for item in search.items
        )

    def _with_matches(self, kind: Kind, items: list[Item], basis: Basis | None, discreet: bool) -> Finding:
        matches = [_id_and_time(item) if discreet else item.source for item in items]
        only_id = items[0].id if len(items) == 1 else None
        # What another step may have made can be another conversation's, so a notice does not quote it.
        is_anothers = any(item in self._owners or item in self._contested for item in items)
        written = self._search.written
        summaries = [_id_and_time(item) if discreet or is_anothers else _summary(item, written) for item in items]
        if conversations.is_from_one_of_many(self._step):
            summaries = [self._summary_for_one_of_many(item, discreet) for item in items]
        external_id = outcomes.as_id(only_id) if only_id else None
        return Finding(kind, self._search.reading, matches, basis, external_id, summaries)

    def _summary_for_one_of_many(self, item: Item, discreet: bool) -> object:
        """An object that only resembles the write may be another person's, even if no step here accounts for it."""
        written = self._search.written
        if item in self._owners or item in self._contested or likeness(item, written) != "same":
            return conversations.NOT_SHOWN
        return _id_and_time(item) if discreet or item.is_prose else _summary(item, written)


def presence(search: Search, write: Write) -> Presence | None:
    """Return "unclear" if the object of a confirmed write should be listed and is not, and else None.

    It is never "gone", which would have the write made again, because the listing may never have shown it. Nor is it
    "present", which would say that no later write has changed the object.
    """
    for item in (*search.items, *search.other_text):
        if item.id in write.ids or likeness(item, search.written) != "different":
            return None
    reading, candidate, written = search.reading, search.candidate, search.written
    is_whole = reading.complete and not reading.error and not search.filled.searches
    would_list_it = candidate.lists_all and candidate.makes_new and written.main and not written.placement
    return "unclear" if is_whole and would_list_it else None


def _was_made_during(item: Item, step: Step) -> bool:
    """Whether an object's time, if it has one, fits a step's."""
    if item.made is None or not item.made.has_zone:
        return True
    return item.made.latest >= (step.first_sent or 0) and item.made.earliest <= step.changed


def _id_and_time(item: Item) -> Json:
    made = item.made and datetime.fromtimestamp(min(item.made.earliest, 2**37), UTC).isoformat(timespec="seconds")
    return {"id": item.id, "time": made or "unknown"}


def _summary(item: Item, written: Written) -> object:
    """The little that lets a reader decide: its id, its time, and what it has in the write's fields."""
    names = [value.name for value in (*written.main, *written.values)]
    fields = {name: item.fields[name].value for name in names if name in item.fields}
    return _id_and_time(item) | fields if fields and not item.is_prose else item.source
