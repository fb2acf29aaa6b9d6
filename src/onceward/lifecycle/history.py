"""The earlier steps that bear on one call, read from the ledger as the repeat rules ask for them."""

from collections.abc import Sequence
from functools import cached_property

from onceward.common.values import Json
from onceward.lifecycle.misleading_steps import MisleadingSteps
from onceward.policy import rewording, send_key
from onceward.policy.conversations import same_conversation
from onceward.policy.repeats import UNHEARD_CREATE_WINDOW, KeyKind, NewCall
from onceward.policy.rewording import Arguments, Resemblance
from onceward.policy.step import Step
from onceward.store import redaction
from onceward.store.tables import payloads
from onceward.store.tables.steps import matching
from onceward.store.tx import Tx


class LedgerHistory:
    """Implements `repeats.History`. Most calls repeat nothing, and one small query is enough to show that."""

    def __init__(
        self, tx: Tx, call: NewCall, keys: Sequence[tuple[KeyKind, str]], arguments: Json, key_argument: str
    ) -> None:
        """`arguments` are the call's without any key, and `key_argument` is where its tool takes the caller's key."""
        self._tx = tx
        self._call = call
        self._keys = keys
        self._arguments = arguments
        self._key_argument = key_argument
        self._since = call.now - call.contract.repeat_window
        self._existing: matching.Existing | None = None
        self._identical: list[Step] | None = None

    def by_key(self) -> list[tuple[KeyKind, Step]]:
        found = []
        for kind, key_hash in self._keys:
            step = matching.by_key(self._tx, key_hash)
            if step and (not step.left_no_effect or (kind == "program" and self._keeps_program_key(step))):
                found.append((kind, step))
        return found

    def _keeps_program_key(self, step: Step) -> bool:
        # A program's key outlasts an undo, since a redelivery must not bring back what someone has taken back.
        return step.reason == "undone" or self._call.has_missed_failure_of(step)

    def by_identity(self) -> Step | None:
        call = self._call.step
        return matching.by_identity(self._tx, call) if call.identity else None

    def identical(self) -> list[Step]:
        if self._identical is None:
            self._identical = self._read_identical() if self._what_exists().identical else []
        return self._identical

    def similar(self) -> list[Step]:
        tx, step, existing = self._tx, self._call.step, self._what_exists()
        if not (existing.misleading or existing.same_outline):
            return []
        found = []
        if existing.misleading:
            search = matching.search_for_misleading(step, self._misleading_since, existing)
            found += tx.buffer(MisleadingSteps).resembled_by(self._call, self._comparable, search, self._key_argument)
        if existing.same_outline:
            found += matching.same_outline(tx, step, self._since)
        # Observed calls are compared only with one another. Their hashes see to that in the other searches.
        return [earlier for earlier in _newest_first(found) if earlier.observed == step.observed]

    def resembles(self, step: Step, needed: Resemblance) -> bool:
        intent = payloads.intent(self._tx, step)
        earlier = Arguments(send_key.removed(intent.arguments, step.key, self._key_argument))
        later = self._comparable
        if intent.erased:
            # An erased secret must not count as a difference, so the call's own are hidden in the same way.
            later = Arguments(redaction.redactor(self._tx, step, found=[self._arguments])(self._arguments))
        return rewording.resembles(earlier, later, needed)

    def arguments_of(self, step: Step) -> Json:
        """Return an earlier step's arguments without its keys, which differ even between identical calls."""
        return send_key.removed(payloads.intent(self._tx, step).arguments, step.key, self._key_argument)

    def written_since(self, step: Step, *, same_tool: bool = False) -> bool:
        return matching.has_later_write(self._tx, step, same_tool=same_tool)

    def altered_since(self, step: Step) -> bool:
        return matching.has_later_alteration(self._tx, step)

    @cached_property
    def _comparable(self) -> Arguments:
        return Arguments(self._arguments)

    @property
    def _misleading_since(self) -> float:
        if self._call.step.kind == "create":
            return min(self._since, self._call.now - UNHEARD_CREATE_WINDOW)
        return self._since

    def _what_exists(self) -> matching.Existing:
        if self._existing is None:
            self._existing = matching.which_exist(self._tx, self._call.step, self._misleading_since)
        return self._existing

    def _read_identical(self) -> list[Step]:
        tx, step = self._tx, self._call.step
        last = matching.last_identical(tx, step)
        found = [last, *matching.open_identical(tx, step)]
        if last is None or last.effect != "applied":
            found.append(matching.last_applied_identical(tx, step))
        if self._call.submission:
            found.append(matching.applied_identical_in_run(tx, step, self._call.submission))
        if step.submission:
            # The steps found so far may all be those of other submissions.
            found += matching.identical_for_submission(tx, step)
        return [earlier for earlier in _newest_first(found) if same_conversation(step, earlier)]


def _newest_first(steps: Sequence[Step | None]) -> list[Step]:
    by_seq = {step.seq: step for step in steps if step}
    return [by_seq[seq] for seq in sorted(by_seq, reverse=True)]
