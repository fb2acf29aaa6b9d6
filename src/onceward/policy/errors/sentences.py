# ruff: noqa: RUF001
"""Whether a reply written in prose announces a failure.

Only the opening clause counts. What follows a colon, or stands in quotation marks, is often the user's own text, as in
`Created ticket 7: Error on login`.
"""

import re

from onceward.policy.errors.patterns import any_of, whole_words
from onceward.policy.errors.statuses import REASON_PHRASES

_MAX_OPENING = 240
_MAX_STATEMENT = 400
"""A longer reply is more likely a document or a program's output than a statement about the call."""
_CROSS_MARKS = ("❌", "✗", "✘", "✖", "❎", "⛔", "🚫", "🛑")
_CHECK_MARKS = ("✅", "✓", "✔")

# Markdown, emoji and brackets that come before the first word.
_DECORATION = re.compile(r"""[^\w'"`/]*""")
# An opening code such as NOT_FOUND, which is read as words.
_CODE = re.compile(r"\A[A-Z]+(?:_[A-Z]+)+(?=:|\s*\Z)")
_QUOTATION = re.compile(r"""(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*"|`[^`\n]*`|“[^“”\n]*”|「[^「」\n]*」""")
_END_OF_CLAUSE = re.compile(r":(?![/\\\d])|[\n：。，；]|[.!;] | [-–—] ")

_DONE = (
    r"created|added|sent|saved|posted|updated|deleted|removed|inserted|recorded|logged|filed|opened|closed"
    r"|written|wrote|stored|submitted|published|uploaded|scheduled|queued|started|generated|registered|enabled"
    r"|disabled|configured|resolved|fixed|cleared|applied|committed|merged|booked|cancell?ed|reported|marked"
    r"|noted|tracked|retried|passed|completed|done|finished|appended|imported|remembered|success"
    r"|successful|successfully|succeeded|(?:user|contact|sender) blocked"
)
# After "the", such a word only describes a thing, as in "the saved draft".
_SAYS_DONE = whole_words(f"(?<!the )(?:{_DONE})")
# "Error report created" and "Invalid rows removed" begin like failures, and end by saying what was done.
_ENDS_WITH_DONE = re.compile(rf"\b(?:{_DONE})(?: (?:with id|as) \S+| \([^()]*\))?\W*$")
_NEGATION = whole_words(r"not|no|never|nothing|cannot|\w+n't|be|already|unable|failed to|error \w+ing (?:the|a|an)")
_COUNT_OF_NONE = re.compile(r"(?:errors?|failed|failures?)\W{1,4}0\b(?!\.\d)|errors\W{1,4}(?:none|\[\])")

_FAILURE_OPENING = whole_words(
    r"(?:errors?|err|exception|fatal|panic|fail|failed|failure"
    r"|denied|rejected|refused|timeout|aborted)(?=\W*$|\s*[\[(\]])",
    r"error (?:-?\d+|\w+ing|while|when|during|in|on|from|with|at|code|occurr?ed|response|message|details)",
    r"(?:failed|unable|not able) (?:to|with|while|\w+ing)|cannot|can't|can not|could not|couldn't",
    r"traceback \(most recent call last|(?:unhandled|uncaught) \w+|exception (?:in|while|during|when|occurr?ed)",
    r"(?:there was|there has been|encountered) (?:an? )?(?:\w+ )?(?:error|problem|issue)",
    r"something went wrong|sorry|oops",
    r"invalid|missing|unknown|unsupported|unrecognized|unexpected|malformed|insufficient|incorrect|illegal",
    r"not (?:logged|signed|authenticated|authori[sz]ed|connected|allowed|permitted|implemented|enough|a valid)",
    r"please (?:provide|specify|log ?in|sign in|authenticate|set|configure|connect|supply|select|\w+ .{0,60} first)",
    r"you (?:must|need to|are not|do not have|don't have|cannot|can't|have exceeded)|(?:must )?(?:provide|specify)",
    r"no (?:such|active|valid|permission)|too many",
    r"no (?!errors?|issues|problems|results|match|changes|conflicts|duplicates|warnings)(?:\S+ ){1,4}"
    r"(?:open|loaded|selected|provided|specified|configured|found|connected|named|with id)",
    rf"[45]\d\d\W+(?:{REASON_PHRASES})|http\S* [45]\d\d|(?:{REASON_PHRASES})(?=\W*$)",
    r"e(?:noent|acces|exist|perm|pipe|timedout|notfound|conn[a-z]+)",
    r"erreur|erro|errore|fehler|fout|hata|błąd|lỗi|ошибка|помилка|échec|falha|fallo|impossible de|impossibile",
    r"error al|no se (?:pudo|puede|encontró)|não foi possível|не удалось|gagal",
)
# What is said of a subject, as in "Database error", "Upload failed" and "Document a.docx does not exist".
_FAILURE_STATEMENT = whole_words(
    r"(?:error|exception|failure)(?=\W*$| -?\d| ?[\[(]| (?:occurr?ed|has occurr?ed|while|during|when)\b)",
    r"(?:api|http|network|database|server|internal) error",
    r"failed(?=\W*$|,| \(| (?:to|with|for|because|due|after|on|at|in)\b)|timed out|unsuccessful",
    r"not (?:found|installed|configured|initiali[sz]ed|supported|allowed|permitted|authenticated|authori[sz]ed)",
    r"(?:does not|doesn't|do not) exist|already exists|out of (?:range|bounds)",
    r"(?:is|are) (?:required|missing|invalid|unavailable|not (?:set|valid|a valid|available|running|open|connected))",
    r"must (?:be(?! (?:approved|reviewed|moderated|confirmed|verified))|have|contain|not)",
    r"(?:cannot|can't|could not|couldn't) be|not (?:sent|created|saved|added|posted)",
    r"(?:specified|given|provided|selected) (?:\S+ ){1,3}(?:is|does) not|(?:is|appears to be) empty|no longer valid",
    r"(?:permission|access) denied|(?:authentication|authori[sz]ation|login) required|(?:token|session|has) expired",
    r"(?:limit|quota|deadline) (?:exceeded|reached)|rate limited|(?:request|connection) timeout|socket hang up",
    r"connection (?:refused|reset|lost|aborted)|(?:returned|status|status code|responded with) (?:http )?[45]\d\d",
    r"fehlgeschlagen|nicht gefunden|a échoué|introuvable|falló|falhou|no encontrad[oa]|não encontrad[oa]|не найден\w?",
)
# These are too common in ordinary prose to count, except at the start of a short reply that reports nothing done.
_PLAIN_OBSTACLE = whole_words(
    r"(?<=\S )(?:(?:is|are|was|were|does|do|did|has|have|can|could|will) not|cannot|\w+n't|not yet) \w+",
    r"(?<=\S )(?:requires|exceeds|needs (?:an?|to)|(?:rejected|refused|denied) (?:the|this|your)|has no)",
    r"(?:required|missing|invalid|mismatch|violation|conflict|denied|blocked)(?=\W*$)",
    r"too (?:large|big|long|short|small|many|few|high|low)|only (?:supports|accepts|works)",
    r"(?:cancell?ed|declined) by (?:the )?user",
    r"(?:is|are) (?:full|sold out|out of stock|read-only|excluded|already (?:taken|booked|in use))",
    r"no longer (?:exists|available|accepts)|^(?:duplicate (?:entry|key)|wrong \w+)|limit hit",
    r"^(?:none of|nothing (?:was|to)|only \w+(?: \w+){0,4} (?:can|may|is|are))",
    r"^no (?:\S+ ){1,3}(?:available|given|specified|provided|to \w+)",
)
# One part of the sentence reports the work, and the other only adds a remark.
_DONE_THEN_REMARK = re.compile(r"\w{3}ed(?:,| and| but) ")
_REMARK_THEN_DONE = re.compile(rf" (?:and|but|so) (?:it )?(?:was |has been )?(?:{_DONE})\b")
# A later sentence that says what became of the call, or what the caller must do about it.
_LATER_VERDICT = re.compile(
    r"(?:[.!] |\n)(?:nothing (?:was|has been) \w+|please (?:provide|specify|try again|log in|sign in|authenticate))\b"
)
_EXCEPTION_NAME = re.compile(r"[\w.]+(?:error|exception)\b(?:\W*$|\()")
_NO_FAILURES = whole_words(
    r"(?:no|0|zero|without(?: an| any)?) (?:\w+ )?(?:errors?|exceptions?|failures?|failed)", "no (?:results|matches)"
)
# The server did the write another way: "Style not found, paragraph added with the default style".
_FALLBACK = re.compile(
    r"(?:not found|not exist|not available|already exists)[,;.] (?:so |but )?(?!no|already)(?:\w+ )?(?:was )?"
    r"(?:created|added|saved|inserted|updated|using|used)\b"
)
_STATUS_LINE = re.compile(r"(?:http )?status(?: code)?\W{1,6}(?:[45]\d\d|error|failed|failure)\b|success\W{1,6}false")

_EAST_ASIAN_FAILURE = any_of(
    "失败|失敗|错误|錯誤|出错|出錯|异常|異常|无法|無法|未能|不存在|未找到|找不到|没有找到|无效|無效|超时|不能为空|不支持",
    "缺少|请先|请提供|未登录|未授权|未配置|未设置|没有权限|无权|权限不足|已存在|不正确|不合法|过于频繁|超出范围",
    "必须|不允许|不可用|已过期|余额不足|被拒绝|未连接|未初始化|未指定|未提供",
    "エラー|できません|見つかりません|存在しません|無効|오류|에러|실패|수 없습니다",
)
_EAST_ASIAN_DONE = any_of(
    "(?<![不未])成功|已(?:创建|添加|发送|保存|记录|更新|删除|生成|提交)|(?:没有|无|0 ?个)(?:错误|异常|失败)",
    "(?:作成|追加|送信|保存|登録)(?:しました|されました)|성공|완료",
)


def announces_failure(text: str) -> bool:
    head = _CODE.sub(lambda code: code[0].replace("_", " "), text[:_MAX_OPENING]).lower()
    if head.startswith(_CHECK_MARKS):
        return False
    line = _DECORATION.sub("", head, count=1)
    clause = _END_OF_CLAUSE.split(_QUOTATION.sub("_", line), maxsplit=1)[0].strip()

    if head.lstrip("#* ").startswith(_CROSS_MARKS):
        return not _ends_with_done(clause)
    if _FAILURE_OPENING.match(clause) or _EXCEPTION_NAME.match(clause):
        return not _ends_with_done(clause) and not _COUNT_OF_NONE.match(line)
    if _SAYS_DONE.match(clause):
        return False
    if statement := _FAILURE_STATEMENT.search(clause):
        return not _reports_work(clause, statement.start(), line)
    if not clause.isascii() and _EAST_ASIAN_FAILURE.search(clause):
        return not _EAST_ASIAN_DONE.search(clause)
    if _STATUS_LINE.match(line):
        return True
    return len(text) <= _MAX_STATEMENT and _states_an_obstacle(clause, _QUOTATION.sub("_", text.lower()))


def _states_an_obstacle(clause: str, reply: str) -> bool:
    """Find "The room is already booked", and pass over "Ticket 7 created, although it has no owner"."""
    if obstacle := _PLAIN_OBSTACLE.search(clause):
        only_a_remark = _DONE_THEN_REMARK.search(clause, 0, obstacle.start()) or _REMARK_THEN_DONE.search(clause)
        return not only_a_remark and not _reports_work(clause, obstacle.start(), reply)
    before_users_text = reply.partition(":")[0]
    return not _SAYS_DONE.search(clause) and _LATER_VERDICT.search(before_users_text) is not None


def _reports_work(clause: str, failure_start: int, reply: str) -> bool:
    """Say whether a clause that has the words of a failure reports work that was done all the same."""
    done_before = _SAYS_DONE.search(clause, 0, failure_start)
    return bool(done_before or _ends_with_done(clause) or _NO_FAILURES.search(clause) or _FALLBACK.search(reply))


def _ends_with_done(clause: str) -> bool:
    return _ENDS_WITH_DONE.search(clause) is not None and not _NEGATION.search(clause)
