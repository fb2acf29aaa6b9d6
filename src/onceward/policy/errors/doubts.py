"""Signs in an error's words that the write may have taken effect.

Every function here takes the text that `excerpts.own_words` returns.
"""

import re

from onceward.policy.errors.patterns import any_of, whole_words

# What SDKs put around an exception's message, and the messages that say no more than that.
_EMPTY_WRAPPING = whole_words(
    r"mcp error -?\d+|error (?:executing|calling) tool(?: [^:\n]{0,100})?|tool (?:execution|call) failed",
    r"(?:error \w+ing|failed to) [^:\n]{0,60}:",
    r"an?|error|exception|unknown|unexpected|occurred|undefined|null|none|object|message|result|success|ok|false|true",
)
_ANY_WORD = re.compile(r"\w")

_TIMEOUT = re.compile(r"(?<![a-z])time[ -]?outs?\b")
# "timeout" is also a common name for an argument.
_NAMED_AS_ARGUMENT = re.compile(
    r"(?:invalid|missing|unknown|required|argument|parameter|param|field|property|option|value for)\W{1,4}(?:\w+ )?$"
)
_DESCRIBED_AS_ARGUMENT = re.compile(
    r"(?: (?:ms|seconds|secs?|value))?\W{0,3}"
    r"(?:must|should|cannot|is (?:required|invalid|not a|missing|too)|parameter|argument|field|expected|required)\b"
)

_INTERRUPTED = whole_words(
    r"timed[ -]?out|deadline(?: \w+)? (?:exceeded|expired)",
    r"took too long|no (?:response|reply|answer)|not respond(?:ing)?",
    r"connect(?:ion)? (?:\w+ ){0,3}(?:reset|closed|aborted|lost"
    r"|broken|dropped|terminated|interrupted|error|issue|fail\w+)",
    r"(?:lost|closed|broken|dropped) (?:the |network )?connection|disconnected|reset by peer|broken pipe|gone away",
    r"(?:socket|network|transport|protocol|stream|ssl|tls|read"
    r"|write|i/o|communications? link) (?:error|failure|closed)",
    r"hang ?up|hung up|fetch failed|failed to fetch(?=\W*$)|eof|other side closed|premature close|incomplete read",
    r"unable to fetch data",
    r"e(?:conn(?:reset|aborted)|pipe|(?:socket)?timedout|hostunreach|netunreach)|unreachable",
    r"abort|aborted|(?:request|operation|context|call|task) (?:was )?cancell?ed|cancell?ed error|terminated|killed",
    r"(?:target|page|browser) (?:has been |was )?closed|crashed|bad gateway|gateway error|upstream|5xx",
    r"(?:still|already) (?:being )?(?:processing|processed|in progress)|in progress|(?:outcome|state) (?:is )?unknown",
)
_SERVER_FAULT = whole_words(
    r"internal (?:server |service )?(?:error|failure|exception)|internal server|(?<!503 )server error(?!\W+503)",
    r"backend error|fatal error",
)
_UNAVAILABLE = whole_words(r"unavailable|overloaded")

_AFTER_THE_WRITE = whole_words(
    r"(?:pars|decod|deseriali[sz]|seriali[sz]|unmarshal|marshal|validat|read|process|format|convert)\w* (?:\S+ ){0,3}"
    r"(?:response|output|result|reply)",
    r"(?:invalid|malformed|unexpected|empty|bad|incomplete|missing) (?:\w+ ){0,2}(?:response|reply)",
    r"(?:invalid|malformed|unexpected) (?:tool )?(?:output|result)(?! (?:path|file|format|dir\w*))",
    r"(?:response|output|result|reply) (?:\w+ ){0,2}"
    r"(?:validation|schema|parsing|(?:is|was) (?:not|invalid|missing|empty)"
    r"|(?:did|does) not|too l\w+|exceed\w+|missing)",
    r"(?:in|from) (?:the )?(?:\w+ )?(?:response|reply)|structured content",
    r"validation errors? for .{0,60}(?:output|response|result)",
    # What JSON parsers say, which is nearly always about a reply from further down.
    r"unexpected (?:token|end of)|expecting value|json ?decode",
    r"not valid json|looking for beginning of value|serializable",
    r"read[ -]?back|post[ -](?:commit|receive|create|save|write|insert|send|process\w*)",
    r"after (?:the |it was |being )?(?:creat|send|sav|writ|commit|insert|submi|post|upload|charg|add)\w*",
    r"creat\w+ (?:the |an? )?(\w+)\b.{0,100}\b(?:retriev|fetch|get|read|load)\w* (?:the )?\1",
    r"(?:retriev|fetch|get|read|load|verify|find)\w* (?:the )?(?:new|newly)",
    r"partial|partially|partly|(?:may|might) (?:still |already )?have",
    r"some (?:\w+ ){1,3}(?:failed|refused|rejected|not)",
    r"[1-9]\d* (?:out )?of \d+ (?:\w+ ){0,2}(?:failed|refused|rejected|invalid)|failed for [1-9]\d* (?:out )?of",
)

# These may match anywhere in an error. So unlike the list in `sentences`, this one leaves out words such as "closed",
# with which refusals describe a state.
_DONE = whole_words(
    r"created|sent|saved|added|posted|inserted|committed|submitted|published|uploaded|delivered|charged|written|wrote",
    r"stored|queued|applied|updated|booked|placed|merged|pushed|accepted|completed|recorded|opened|scheduled",
    r"issued|refunded|transferred|processed|executed|imported|paid(?! plan| subscription)",
    r"filed|made|went through|succeeded|successful|successfully",
)
_START_OF_CLAUSE = re.compile(r"[.,;:!] |\n| (?:but|and|yet|though|although|however|while) ")
_DENIES_DONE = whole_words(r"not|no|nothing|never|cannot|\w+n't|be|already|if|until|unless|before|only|too many|you|0")
# The word is a field's name, as in `created_at` and `"sent": false`.
_NAMES_A_FIELD = re.compile(r" (?:at|by|date|time|is|must)\b|\W{1,4}(?:false|null|none|0|\[\])(?!\w)")

_OTHER_LANGUAGES = any_of(
    "超时|超時|逾時|连接(?:失败|中断|断开|重置|错误|被)|网络(?:错误|异常)|内部错误|服务器(?:错误|异常)|服务不可用|系统繁忙",
    "(?<![不未])成功|已(?:创建|发送|保存|提交|添加|写入)|部分|解析(?:响应|返回|结果)|(?:响应|返回|结果)(?:解析|格式)",
    "タイムアウト|接続(?:エラー|が切)|ましたが|시간 초과|타임아웃|zeitüberschreitung|tiempo de espera|tempo limite",
    "délai d'attente|тайм-?аут|время ожидания",
)

_PROGRAM_FAULT = whole_words(
    r"(?:key|type|attribute|index|reference|name|assertion|unbound local) error|null pointer|nil pointer|panic",
    r"cannot read propert\w+|has no attribute|is not (?:a function|defined|iterable|subscriptable)",
    # Pydantic and Zod check replies as well as requests, in the same words.
    r"validation errors? for (?!.{0,60}(?:arguments|args|input|request|params)\n)\w+|zod error|invalid type\W+expected",
)


def is_blank(words: str) -> bool:
    """Some timeouts and broken connections are exceptions with no message, which leaves only the wrapping."""
    return not _ANY_WORD.search(_EMPTY_WRAPPING.sub("", words))


def may_have_arrived(words: str) -> bool:
    """The request was cut off, the server broke down, or what failed came after the write."""
    patterns = (_INTERRUPTED, _SERVER_FAULT, _AFTER_THE_WRITE, _OTHER_LANGUAGES)
    return any(pattern.search(words) for pattern in patterns) or _reports_timeout(words) or _reports_work_done(words)


def says_unavailable(words: str) -> bool:
    """The words that go with status 503."""
    return _UNAVAILABLE.search(words) is not None


def is_program_fault(words: str) -> bool:
    """The server's own code failed, which can happen on either side of the write, in words like a refusal's."""
    return _PROGRAM_FAULT.search(words) is not None


def _reports_timeout(words: str) -> bool:
    for found in _TIMEOUT.finditer(words):
        named = _NAMED_AS_ARGUMENT.search(words, max(0, found.start() - 40), found.start())
        if not named and not _DESCRIBED_AS_ARGUMENT.match(words, found.end()):
            return True
    return False


def _reports_work_done(words: str) -> bool:
    """Find "Issue 7 was created, but ...", and pass over "The issue could not be created"."""
    for found in _DONE.finditer(words):
        clause = _START_OF_CLAUSE.split(words[max(0, found.start() - 80) : found.start()])[-1]
        is_adjective = clause.endswith(("the ", "newly ", "just "))
        is_denied = _DENIES_DONE.search(clause) and not is_adjective
        if not is_denied and not _NAMES_A_FIELD.match(words, found.end()):
            return True
    return False
