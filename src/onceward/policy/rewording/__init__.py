"""Whether a call to a tool could be an earlier call to it, put in other words.

The arguments are compared field by field. A field's name, or failing that the shape of its value, says whether it is an
identifier, free text, a command, a page element or a setting, and each of those has its own comparison. `compare` then
weighs what the fields show. Work is bounded, so only a part of very large arguments is read, and those are never
nearly identical. `Screen` compares one call with many.
"""

from onceward.policy.rewording.calls import Resemblance, compare, only_rewords_text, resembles
from onceward.policy.rewording.fields import Arguments
from onceward.policy.rewording.screening import Earlier, Screen
from onceward.policy.rewording.words import outline

__all__ = ["Arguments", "Earlier", "Resemblance", "Screen", "compare", "only_rewords_text", "outline", "resembles"]
