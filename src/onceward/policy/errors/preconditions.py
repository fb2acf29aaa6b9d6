"""Errors that say that something must be so before the write can be made, as "Invoice 7 requires approval" does.

The same words can describe what a write has just made, or a later part of its work. So they count as a refusal only
where nothing suggests that. Every function here takes the text that `excerpts.own_words` returns.
"""

from onceward.policy.errors.patterns import whole_words

_CONSENT = r"(?:approvals?|review|sign-?off|authori[sz]ation|consent|verification|moderation)"
_CLEARED = r"(?:approved|reviewed|signed|verified|activated|finali[sz]ed|unlocked|enabled)"
_UNUSABLE = r"(?:archived|closed|locked|frozen|suspended|disabled|deactivated|inactive|expired|void|voided|on hold)"
_CANNOT = r"(?:cannot|can't|can not)"

_UNMET = whole_words(
    # It needs a subject, since `"status": "requires_approval"` is the state of something that exists.
    rf"(?<=\w )(?:requires?|needs?) (?:[\w'-]+ ){{0,3}}(?:{_CONSENT}|signature|subscription|plan|licen[sc]e|upgrade)",
    rf"(?:needs?|has|have) to be {_CLEARED}|(?:has|have)(?: not|n't) been {_CLEARED}",
    r"(?:is|are)(?: not|n't) (?:approved|eligible|mergeable|a member|in (?:an? |the )?\w+ (?:state|status))",
    r"(?:account|address|domain|email|identity|number|sender|user)(?: \S+)? (?:is )?(?:not |un)(?:verified|activated)",
    r"only (?:\w+ ){1,4}(?:can|may) be|can only be",
    rf"{_CANNOT} (?:\w+ ){{1,4}}(?:an?|the) {_UNUSABLE}",
    rf"{_CANNOT} [^.\n]{{1,80}} (?:is|are|has been) {_UNUSABLE}|(?:is|are) {_UNUSABLE},? (?:and|so) (?:it )?{_CANNOT}",
    r"(?:not enough|insufficient) (?:funds|balance|credits?|stock|inventory|seats)|out of stock|sold out|fully booked",
)
# The call had several parts, or the error is about something that it has made.
_MAY_FOLLOW_WORK = whole_words(
    r"but|however|though|although|then|after|afterwards|while|now|so far|stopped|halted|continue|finish|complete",
    r"(?:step|stage|phase|row|line|item|record|entry|batch) #?\d+|\d+ (?:out )?of \d+|remain\w*|rest|others?|some",
    r"new|newly|pending|roll(?:ed|ing)? ?back|notif\w+|attach\w*|receipt|(?<=[\"'])id|received|reserved|registered",
    r"drafted|logged|will|to (?:take effect|become|appear|go live)",
    # The server's own resources can fail it at any point.
    r"database|table|file|connection|cursor|session|transaction|stream|socket|client|pool|loop",
)
_HELD_FOR_SOMEONE = whole_words(
    rf"(?:pending|awaiting|awaits|waiting for|held for|under) (?:\w+ ){{0,2}}{_CONSENT}",
    r"before (?:it|they) (?:\w+ ){0,2}(?:appears?|visible|live|shown|effect)",
    r"will (?:appear|be \w+) (?:once|after|when|as soon as)",
)
_SAYS_FAILED = whole_words(rf"error|failed|{_CANNOT}|could not|couldn't|unable")


def is_unmet(words: str, *, marked_as_error: bool) -> bool:
    """In a reply that the server sent as a success, such words may well be a remark on a write that was made."""
    is_failure = marked_as_error or _SAYS_FAILED.search(words)
    return bool(is_failure and _UNMET.search(words) and not _MAY_FOLLOW_WORK.search(words))


def may_be_held(words: str) -> bool:
    """The write may have been stored, and only wait for someone's approval, whatever else the error says."""
    return _HELD_FOR_SOMEONE.search(words) is not None
