"""The words and statuses with which servers turn a request down.

`SDK_ARGUMENT_CHECK` reads an error as it came. The other patterns read the text that `excerpts.own_words` returns.
"""

import re
from typing import Literal

from onceward.policy.errors.patterns import any_of, whole_words
from onceward.policy.errors.statuses import FORBIDDING, REFUSING

RefusalKind = Literal["bad_request", "forbidden", "rate_limited"]

# How the MCP SDKs and FastMCP report their own check of the arguments, which comes before the tool's code runs.
SDK_ARGUMENT_CHECK = re.compile(
    r"(?:MCP error -3260[012]: )?(?:Error (?:executing|calling) tool \S+ )?(?:"
    r"Input validation error: |Invalid arguments for tool |\d+ validation errors? for (?:\w+Arguments|call\[\S+\])\n)"
)

_RATE_LIMITED = whole_words(
    r"rate[ -]?limit\w*|too many (?:requests|calls|attempts)|throttl\w+|slow down|resource exhausted",
    r"quota (?:\w+ ){0,3}(?:exceeded|exhausted|reached)|(?:exceeded|insufficient|over|out of) (?:\w+ ){0,3}quota",
    r"(?:request|usage|daily|hourly|monthly) limit",
)
_CREDENTIAL = r"(?:api ?key|access key|token|credentials?|password|secret|authori[sz]ation|authentication|auth)"
_FORBIDDEN = whole_words(
    r"unauthori[sz]ed|unauthenticated|forbidden|eacces|eperm|payment required|not accessible by|read-?only",
    r"not (?:logged|signed)[ -]?in|not (?:authenticated|authori[sz]ed|authed|permitted)",
    r"(?:permission|access) (?:is |was )?denied|(?:please|must|need to) (?:log ?in|sign in|(?:re-?)?authenticate)",
    r"(?:no|insufficient|missing|lacks?|(?:not|\w+n't) have"
    r"|requires?) (?:\w+ ){0,3}(?:permissions?|scopes?|privileges?|access)",
    rf"(?:missing|invalid|incorrect|bad|expired|revoked|no) (?:\w+ ){{0,2}}{_CREDENTIAL}",
    rf"(?:{_CREDENTIAL}|login) (?:\w+ ){{0,3}}"
    r"(?:required|missing|invalid|expired|revoked|failed|error|not (?:set|found|configured|provided|valid))",
    r"session (?:has )?expired",
)
_BAD_REQUEST = whole_words(
    r"bad request|invalid|malformed|unprocessable|unsupported|unrecogni[sz]ed|illegal|validation (?:errors?|failed)",
    r"not (?:a )?valid|not (?:allowed|supported|one of)|required|missing|(?:must|should) (?:be|have|not|contain|match)",
    r"(?:must|please) (?:provide|specify|supply)",
    r"(?:cannot|can't) be (?:empty|blank|null|negative)|expected .{1,40} (?:got|received)",
    r"too (?:long|large|big|short|small)|out of (?:range|bounds)|exceeds (?:the )?max\w*|syntax error",
    r"not found|(?:does not|doesn't|do not) exist|no such|enoent",
    r"enotdir|eisdir|(?:could not|couldn't|cannot|can't) find",
    r"unknown (?:tool|method|field|argument|parameter|property"
    r"|option|column|user|channel|project|action|operation|type)",
    r"already (?:exists?|taken|in use|registered|been taken)|eexist|duplicate (?:key|entry|name|value)",
    r"constraint (?:failed|violation)|violates (?:\S+ ){1,3}constraint|has no column|nothing to commit",
    r"no (?:\S+ ){1,4}(?:open|loaded|selected|active|found|provided|specified|configured|given|named|with id)",
    r"(?:binder|conversion) error|wrongtype|no text",
    r"no (?:active|open|current)",
    r"not (?:connected|initiali[sz]ed|configured|installed|set|open|loaded|enabled|in channel|a git repository)",
    r"(?:call|run|use|open|create|select|load|connect|start) .{0,60}first",
    r"precondition|insufficient (?:funds|balance|stock)|input error|^(?:provide|specify)|unknown \w+ tool",
    r"(?:does not|doesn't) (?:accept|support|allow)|exceeds (?:the )?limit|outside (?:the |of )?allowed",
    r"nothing (?:was|has been) (?:created|sent|saved|added|posted|submitted|written|charged|changed)",
    # How SQLite, MySQL and PostgreSQL word a row that does not fit its table.
    r"values were supplied|values for \d+ columns|column count doesn't match|datatype mismatch|incorrect \w+ value",
    r"more (?:expressions|target columns) than|doesn't have a default value|incomplete input",
)

_RATE_LIMITED_IN_OTHER_LANGUAGES = any_of("频繁|限流|频率(?:限制|超)|配额|レート制限")
_FORBIDDEN_IN_OTHER_LANGUAGES = any_of(
    "未登录|请先登录|未授权|无权|没有权限|权限不足|(?:认证|鉴权)失败|権限がありません|권한이 없",
    "no autorizado|não autorizado|non autorisé|zugriff verweigert|доступ запрещ",
)
_BAD_REQUEST_IN_OTHER_LANGUAGES = any_of(
    "不存在|未找到|找不到|没有找到|无效|無效|不能为空|缺少|必填|必须|参数错误|格式错误|不正确|不合法|不支持|已存在|请先|请提供|超出范围",
    "見つかりません|存在しません|無効|必須|찾을 수 없|존재하지 않|필수",
    "no encontrad|não encontrad|no existe|não existe|inválid|introuvable|invalide|nicht gefunden|ungültig|не найден",
)

# In order of precedence, since some APIs report a rate limit with 403, and a bad token as "invalid".
_REFUSALS: tuple[tuple[RefusalKind, set[int], re.Pattern[str], re.Pattern[str]], ...] = (
    ("rate_limited", {429}, _RATE_LIMITED, _RATE_LIMITED_IN_OTHER_LANGUAGES),
    ("forbidden", FORBIDDING, _FORBIDDEN, _FORBIDDEN_IN_OTHER_LANGUAGES),
    ("bad_request", REFUSING, _BAD_REQUEST, _BAD_REQUEST_IN_OTHER_LANGUAGES),
)


def refusal_in(words: str, statuses: set[int]) -> RefusalKind | None:
    for refusal, its_statuses, english, other_languages in _REFUSALS:
        if statuses & its_statuses or english.search(words) or other_languages.search(words):
            return refusal
    return None
