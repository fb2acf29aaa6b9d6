"""Working out what a call costs, and which sums that cost is added to."""

import re
from decimal import Decimal
from typing import NamedTuple

from onceward.common.values import Json, encode, fingerprint
from onceward.policy import expressions
from onceward.policy.config.resolved import ResolvedContract
from onceward.policy.refusals import Refusal

# A cost must be below this, so that sums of costs stay finite.
_MAX_COST = 1e300
# A float holds this many decimal digits exactly. What an expression's arithmetic leaves beyond them is noise.
_SIGNIFICANT_DIGITS = 15
_DECIMAL = re.compile(r"([+-]?)([0-9]+)(?:\.([0-9]*))?")


class Cost(NamedTuple):
    amount: float = 0.0
    by: str | None = None
    """What the step keeps in `cost_by`."""


FREE = Cost()


def cost_of(contract: ResolvedContract, variables: Json) -> Cost | Refusal:
    """Work out a call's cost. One that cannot be worked out is refused only if something limits the cost."""
    if not (contract.cost or contract.cost_limits):
        return FREE
    try:
        amount = _amount(contract.cost, variables) if isinstance(contract.cost, str) else contract.cost
    except expressions.ExpressionError as error:
        if contract.limits_cost:
            return Refusal("invalid_arguments", f"its cost cannot be worked out: {error}")
        return FREE
    try:
        groups = {limit.by: _group(limit.by, variables) for limit in contract.cost_limits if limit.by}
    except expressions.ExpressionError as error:
        return Refusal("invalid_arguments", f"the `by` of its cost limit cannot be worked out: {error}")
    return Cost(amount, encode(groups) if groups else None)


def _amount(expression: str, variables: Json) -> float:
    """Many payment APIs take an amount as text. A negative amount counts as zero, so that it makes no room."""
    value = expressions.evaluate(expression, variables)
    if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()):
        value = float(value)
    if type(value) not in (int, float) or not abs(value) < _MAX_COST:
        raise expressions.ExpressionError(f"`{expression}` did not give a number")
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if value > 0 else 0.0


def _group(expression: str, variables: Json) -> str:
    """Hash the value of a `by`, since it may be personal data and the ledger keeps it apart from any redaction."""
    value = _one_spelling(expressions.evaluate(expression, variables))
    if value is None or value == "":
        raise expressions.ExpressionError(f"`{expression}` gave no value")
    return fingerprint(value)


def _one_spelling(value: object) -> object:
    """Give one form to values that a server may well take for the same, so that respelling one is no way past a cap."""
    if isinstance(value, list):
        return [_one_spelling(item) for item in value]
    if isinstance(value, dict):
        return {name: _one_spelling(item) for name, item in value.items()}
    if value is None:
        return None
    text = format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value).strip().casefold()
    number = _DECIMAL.fullmatch(text)
    if number is None:
        return text
    sign, whole, fraction = number.groups("")
    return f"{sign.lstrip('+')}{whole.lstrip('0')}.{fraction.rstrip('0')}"
