"""English verbs, by the kind of call that they name.

A verb's rank says how far to trust it in a name, where nothing marks a word as a verb or a noun. `create` is always a
verb, `list` usually is, and `order` often is not. So `list_create` creates, and `order_list` reads.
"""

from dataclasses import dataclass
from enum import IntEnum

from onceward.policy.kinds import nouns
from onceward.policy.kinds.kind import Kind
from onceward.policy.kinds.words import word_set


class Rank(IntEnum):
    ALWAYS_A_VERB = 1
    USUALLY_A_VERB = 2
    OFTEN_A_NOUN = 3


@dataclass(frozen=True, slots=True)
class Verb:
    word: str
    kind: Kind
    rank: Rank

    plain: bool
    """The verb leaves no doubt that the call only reads, or that it makes something lasting."""


# Each row holds a kind, a rank, whether its verbs are plain, and the verbs.
_TABLE: list[tuple[Kind, Rank, bool, str]] = [
    ("read", Rank.ALWAYS_A_VERB, True, "get retrieve describe find inspect enumerate"),
    ("read", Rank.USUALLY_A_VERB, True, "list ls search read fetch show lookup query view count grep peek"),
    (
        "read",
        Rank.ALWAYS_A_VERB,
        False,
        """analyse analyze ask assess autocomplete calculate classify compare compute convert decode decompile decrypt
        derive detect determine diagnose disassemble discover encode encrypt enrich examine explain explore extract
        geocode identify interpret introspect investigate listen locate multiply obtain parse predict recall recognize
        recommend simulate subtract suggest summarise summarize think transcribe translate validate verify visualize
        wait whoami""",
    ),
    (
        "read",
        Rank.USUALLY_A_VERB,
        False,
        "browse check crawl download estimate export poll preview scrape screenshot",
    ),
    (
        "read",
        Rank.OFTEN_A_NOUN,
        False,
        """access aggregate audit blame cat collect consult diff display divide dump echo filter forecast gather hash
        head help lint load map match measure monitor observe output ping plot probe profile provide rank reason render
        research return review sample scan score see sum tail test trace track transform visit watch""",
    ),
    (
        "set",
        Rank.ALWAYS_A_VERB,
        False,
        """abort accept acknowledge activate apply approve assign associate authenticate authorize cancel clear close
        configure connect customize deactivate decline delete demote deny deregister deselect destroy detach disable
        disassociate discard disconnect dismiss downvote enable enhance ensure erase expire finalize forget hangup hide
        ignore initialize install invalidate kill login logout maximize minimize mkdir modify mute normalize overwrite
        populate promote prune purge reassign reject remove rename reopen reschedule reset resize resolve restore
        revoke rm rmdir select terminate truncate unload update upsert upvote wipe""",
    ),
    (
        "set",
        Rank.USUALLY_A_VERB,
        False,
        """archive cleanup del drop init mark merge move pause put refresh resume set shutdown stop suspend switch sync
        synchronize upgrade""",
    ),
    (
        "set",
        Rank.OFTEN_A_NOUN,
        False,
        """adjust align allow ban block bookmark change choose clean complete compress confirm crop disallow end
        favorite finish fix flag flush focus follow format freeze grant highlight index join label leave like link lock
        open optimize organize pin protect pull rate react rebuild reindex reorder scale setup snooze sort stage star
        tag transition trash trim turn vacuum""",
    ),
    (
        "act",
        Rank.ALWAYS_A_VERB,
        False,
        """click compile decrease decrement dequeue drag edit eval evaluate exec execute hover increase increment
        interact invoke navigate perform reboot redo refactor reload replace reprocess restart retry revert rollback
        rotate scroll swipe tap toggle undo""",
    ),
    ("act", Rank.USUALLY_A_VERB, False, "decr goto incr patch press rebase rerun run"),
    (
        "act",
        Rank.OFTEN_A_NOUN,
        False,
        """advance bash consume control debug draw fill go jump paste play pop powershell receive seek shell skip speak
        split step type zoom""",
    ),
    (
        "create",
        Rank.ALWAYS_A_VERB,
        True,
        """add append buy create enqueue enroll insert invite prepend publish resend retweet sell send signup submit
        withdraw""",
    ),
    ("create", Rank.USUALLY_A_VERB, True, "duplicate notify pay provision register reserve"),
    (
        "create",
        Rank.OFTEN_A_NOUN,
        True,
        "book broadcast charge comment deposit mint place post purchase refund reply transfer tweet",
    ),
    (
        "create",
        Rank.ALWAYS_A_VERB,
        False,
        """allocate compose donate generate ingest initiate instantiate make memorize produce remember save spawn
        synthesize write""",
    ),
    ("create", Rank.USUALLY_A_VERB, False, "attach clone copy deploy dispatch import launch start trigger upload"),
    (
        "create",
        Rank.OFTEN_A_NOUN,
        False,
        """announce backup bet bid borrow bridge build burn call capture checkin checkout claim commit dial
        draft email emit fork forward fund issue lend log mail message mock new order print push queue raise record
        redeem release renew repay report repost request respond schedule seed share ship sign stake store subscribe
        swap tip topup trade train unstake vote""",
    ),
]

VERBS = {word: Verb(word, kind, rank, plain) for kind, rank, plain, words in _TABLE for word in words.split()}

# Undoing something, as `unpin` and `unsubscribe` do, is a set.
_UNDOING = [f"un{verb.word}" for verb in VERBS.values() if verb.kind in ("set", "create")]
VERBS |= {word: Verb(word, "set", Rank.ALWAYS_A_VERB, plain=False) for word in _UNDOING if word not in VERBS}

# Verbs that say only that something is carried out. The thing itself may be in an argument, such as a statement.
CARRIERS = word_set("call dispatch exec execute fetch invoke make perform query read request run select write")

# Some verbs change their kind with their object. Each row holds verbs, objects and the kind that they have together.
# The first row that fits applies.
_WITH_OBJECT: list[tuple[str, frozenset[str], Kind]] = [
    ("execute exec run perform invoke start apply complete confirm accept fill", nouns.TRANSACTIONS, "create"),
    ("authorize collect", word_set("payment"), "create"),
    ("init initialize setup", word_set("new"), "create"),
    ("send", word_set("confirmation login otp verification"), "create"),
    ("execute exec run perform", word_set("aggregation"), "read"),
    ("create new open spawn", word_set("pty repl shell terminal"), "act"),
    ("send", word_set("character keypress signal"), "act"),
    ("execute exec run perform invoke start launch spawn send write call", nouns.COMMANDS, "act"),
    ("execute exec run perform invoke rerun retry", nouns.JOBS, "create"),
    ("execute exec run perform", word_set("post insert"), "create"),
    ("execute exec run perform", nouns.INQUIRIES, "read"),
    ("run", word_set("container instance pod"), "create"),
    ("launch", word_set("instance machine vm"), "create"),
    ("start launch", nouns.SERVICES, "set"),
    ("start launch", word_set("app application browser editor game playback playing"), "act"),
    ("start launch", word_set("debug debugging recording session trace tracing"), "act"),
    ("make new", word_set("game move"), "act"),
    ("make", word_set("get head"), "read"),
    ("generate make produce build compose draw render", nouns.MEDIA, "create"),
    ("generate make produce build compose draw", nouns.COMPUTED, "read"),
    ("generate build", word_set("index cache canvas"), "set"),
    ("build", word_set("project solution app target workspace"), "act"),
    ("build", word_set("context query url"), "read"),
    ("print", word_set("env environment variable"), "read"),
    ("capture", word_set("screenshot snapshot screen page"), "read"),
    ("write save store", nouns.ENTRIES, "create"),
    ("write save store", nouns.PLACES, "set"),
    ("copy", word_set("file directory range cell clipboard"), "set"),
    ("create make", word_set("directory dir"), "set"),
    ("add", word_set("label tag assignee watcher reaction git staging breakpoint"), "set"),
    ("add", word_set("numbers integers"), "read"),
    ("sign", word_set("data hash message payload transaction"), "read"),
    ("convert transform", word_set("lead quote"), "create"),
    ("convert transform", word_set("issue task ticket"), "set"),
    ("edit enhance", word_set("image video"), "create"),
    ("track", word_set("event conversion expense time"), "create"),
    ("apply", word_set("job loan credit"), "create"),
    ("open", word_set("issue ticket task bug case pr pull position account order dispute incident"), "create"),
    ("put", word_set("event record message log metric"), "create"),
    ("set setup", word_set("reminder alarm timer alert meeting webhook"), "create"),
    ("assign", word_set("task job"), "create"),
    ("leave provide", word_set("comment feedback review"), "create"),
    ("checkout", word_set("git branch"), "set"),
    ("log", word_set("git"), "read"),
    ("push", word_set("git"), "act"),
    ("move", word_set("mouse cursor forward backward left right up down relative"), "act"),
    ("select", word_set("query row sql"), "read"),
    ("resolve", word_set("name domain address id library dns ens"), "read"),
]

_OBJECTS_BY_VERB: dict[str, list[tuple[frozenset[str], Kind]]] = {}
for _verbs, _objects, _kind in _WITH_OBJECT:
    for _word in _verbs.split():
        _OBJECTS_BY_VERB.setdefault(_word, []).append((_objects, _kind))


def kind_with_object(verb: Verb, objects: frozenset[str]) -> tuple[Kind, str] | None:
    """Return the kind that one of the objects gives the verb, with that object, or None if none bears on it."""
    for known, kind in _OBJECTS_BY_VERB.get(verb.word, ()):
        if shared := known & objects:
            return kind, min(shared)
    return None


def inflected_verb(word: str) -> Verb | None:
    """Return the verb of which the word is a present form, such as `create`, `creates` or `creating`."""
    stems = [word]
    if word.endswith("s") and word != "news":
        stems += [word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y"]
    elif word.endswith("ing"):
        # The last stem undoes a doubled letter, as in "getting".
        stems += [word[:-3], word[:-3] + "e", word[:-4]]
    return next((VERBS[stem] for stem in stems if stem in VERBS), None)
