"""Recognises error messages about a context overflow, an empty balance or a content filter.

Servers phrase each of these in dozens of ways, so the patterns match the idea, not exact sentences.
For example, a message reports an overflow if it names the size of the input and says that something
is too large. Repetition in the patterns is bounded, so matching takes linear time. They are
compiled on first use, which keeps the import quick.
"""

import re


def any_of(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def _gap(words: int) -> str:
    """Return a pattern for up to so many words, each with the space after it."""
    return rf"(?:\S{{1,24}} ){{0,{words}}}"


def _gap_in_clause(words: int) -> str:
    """Like `_gap`, but without punctuation, so that a match stays inside one clause."""
    return rf"(?:\w{{1,12}} ){{0,{words}}}"


_URL = r"https?://\S{1,200}"

# An overflow of the context.

# These phrases resemble an overflow but mean something else, so they are removed before matching.
_DISTRACTIONS = any_of(
    r"context:? (deadline exceeded|cancell?ed)",
    r"input (validation|should|must be a)",
    r"(?<!\+ )(?<!and )max_\w{0,12}tokens must be (less|<)",  # the output's own limit
    r"(took|takes|taking|waited) too long",
    r"(input|message)[ _](image|audio|video|file|schema|queue|id\b)s?|prompt_cache\w{0,12}",
    _URL,
    r"\b(messages|input)(\[\d{1,9}\]|\.\d{1,9})[\w.\[\]]{0,80}",  # the path of one field
)
_ANOTHER_LIMIT = any_of(
    r"per (second|min|hour|day|month)|(hour|dai|week|month)ly|\btp[md]\b|rate limit|quota",
    r"\bin.flight\b|please wait",
    r"credits?\b|out of memory|\bvram\b|\d ?(mb|mib|megabytes|pixels)\b",
    rf"(exceeds?|than|above|which is) the {_gap(4)}(output|completion) (tokens?|limit)",
)

_INPUT = r"\b(prompt|input|context|conversation|history|message)s?"
_SIZE_OF_INPUT = any_of(
    rf"{_INPUT}[ -](length|window|size|limit|token)",
    r"\b(model|sequence|seq) len|\bn ctx\b|\bmodel's context",
    rf"(tokens|length) (in|of) (the |your )?{_INPUT}",
    rf"{_INPUT} (has|have|contains?|is|of|with) \d{{1,12}} tokens",
)
_TOO_MUCH = any_of(
    r"exceed|surpass|overflow|overrun|too (long|large|big|many|small)|\bover the\b|beyond|above",
    r"(longer|greater|larger|bigger|more) than|(not|n't) fit|\bis full|reached|reduce|shorten",
    r"must be (<|less|at most|no)|should be (\[|<|less)|\d (tokens )?> \d",
    r"\b(only|at most|supports up to) \d|\blimit (is|of) \d",
    r"max(imum)? (\w{1,12} )?(context|prompt|input)( \w{1,8})? (is|of) ",
)
_INPUT_IS_TOO_LONG = any_of(
    rf"{_INPUT} {_gap(3)}(too (long|large|big)|overflow|longer than)",
    rf"{_INPUT} {_gap(3)}exceed(s|ed)? {_gap(5)}(length|tokens?|context)\b",
    rf"(exceed(s|ed)?|overflows?|fit in(to)?|too (long|large|big) for|out of) {_gap(3)}context\b",
    rf"(total|combined) {_gap(3)}\(?{_INPUT} {_gap(6)}exceed",
    rf"request (is )?too (long|large) {_gap(4)}\d{{1,12}} tokens",
    r"\bat most \d{1,12} tokens of context|exceeds the model's maximum of \d{1,12} tokens",
    rf"{_INPUT} must have less than \d{{1,12}} tokens",
    r"(上下文|输入|prompt).{0,12}(超长|过长|超过|超出)|(超过|超出).{0,12}(上下文|输入长度)",
)

_LACK = r"\b(no|not enough|insufficient|out of|zero|0|(not|n't) (have|leave)|isn't enough)"
_ROOM = r"(room|space|capacity|budget|headroom|tokens)"
_NO_ROOM_LEFT = any_of(
    rf"{_LACK} {_gap(2)}{_ROOM} {_gap(7)}(in|of|within) {_gap(3)}context\b",
    rf"\b(no|not enough|insufficient) {_gap(1)}context ({_ROOM}|left|remain|window (left|space))",
    rf"{_INPUT} {_gap(12)}(leav\w{{2,3}}|has|left) (no|zero) (room|space|tokens)",
    rf"\bcontext {_gap(3)}(full\b|exhausted|used up|filled up)",
    rf"{_INPUT} {_gap(4)}(fill(s|ed)?|use[sd] up|exhaust\w{{1,2}}) {_gap(4)}context",
    rf"{_INPUT} {_gap(4)}(uses|takes up|occupies|consumes) the (whole|entire|full) context",
    r"\b(remaining|available) context (\w{1,8} )?is too (small|short)|上下文已满",
    r"max tokens must be at least 1, got -\d",  # vLLM gives the answer what the prompt leaves
    r"\Acontext shift is disabled",  # llama.cpp, when the context fills up
)

# These phrases do not say which tokens they mean. They count as an overflow only if the message
# does not mention the output.
_TOO_MANY_TOKENS = any_of(
    r"too many (total |text )?tokens|tokens? limit exceeded|max size: \d{1,12} tokens",
    rf"exceed(s|ed)? {_gap(4)}tokens? limit|(total|number of) tokens {_gap(6)}exceed",
)
_OUTPUT = r"max ?(new )?tokens|output|completion"

# An empty balance.

_MONEY = r"(balance|credits?|funds|wallet)\b"
_NONE_OF = any_of(
    r"insufficient|not enough|no|out of|negative|exhausted|depleted|used (up|all)|zero",
    r"(not|\w{2,4}n't) have (any|enough|sufficient)|requires more",
)
_IS_GONE = any_of(
    r"too low|insufficient|exhausted|depleted|not (enough|sufficient)|empty|negative|zero",
    r"used up|r[ua]n out|ha(s|ve) expired|is \$?0(\.0{1,8})?(?![.,]?\d)",
)
# A cap that the account's owner set. A bare "usage limit" or "budget" may be a rate, or of tokens.
_CAP = r"(billing hard|spend(ing)?|credit|(specified|monthly) (\w{1,12} )?(api )?usage) (limit|cap)"
_EMPTY_BALANCE = any_of(
    rf"\b{_NONE_OF} {_gap_in_clause(3)}{_MONEY}(?! card)",
    rf"\b{_MONEY} (\S{{1,16}} ){{0,4}}{_IS_GONE}",
    rf"{_CAP}s? {_gap_in_clause(2)}(reached|exceeded)",
    rf"(reach(ed|ing)|exceeded) {_gap_in_clause(3)}({_CAP}|(included|free|monthly) credits)",
    r"\b(top[ -]up|recharge) your|\bin arrears|overdue (payment|balance)|payment required",
    r"\bpositive (credit )?balance|\blow balance|\bplease (top[ -]up|recharge)|unpaid invoice",
    r"\bno payment method|out of extra usage|\bspend alert|\Akey limit exceeded( \(|\.|\Z)",
    rf"\b(add|buy|purchase) (more )?{_MONEY} {_gap_in_clause(3)}to continue",
    r"\b(insufficient|no remaining) quota",
    r"budget has been exceeded! |\bexceededbudget|\b(user|token) quota is not enough",
    rf"free (tier|trial) (?!rate|limit){_gap_in_clause(5)}(exhausted|expired|used up)",
    r"余额不足|余额已|欠费|额度不足|额度已用|请充值",
)
_SHORT_LIMIT = any_of(
    r"(\bper|\beach|\bevery|/) ?(\d{1,3} )?(second|sec|minute|min)s?(\b|per)",
    r"\b([tr]pm|qp[sm]|rps)\b|per(second|minute)|\bminute (quota|limit)|每分钟|每秒",
)

# A filter.

_SUBJECT = (
    r"\b(content|prompt|input|output|request|response|answer|message|image|text|completion)s?"
)
_GUARD = any_of(
    rf"(content|safety|usage|moderation|acceptable use|responsible ai) {_gap_in_clause(1)}"
    r"(filter|polic|system|guideline|check|review|moderation|classifier)",
    r"moderation|guardrail|(?<=due to )safety\b|safety (reasons|concerns|settings)",
)
_BLOCKED = any_of(
    r"blocked|flagged|filtered|rejected|refused|stopped|withheld|violat\w{1,4}|trigger\w{0,3}",
    r"limited access|not allowed by|not pass|failed(?= the )",
)
_FILTERED = any_of(
    rf"\b{_BLOCKED}:? {_gap(7)}{_GUARD}",
    rf"{_GUARD}\w{{0,4}} {_gap_in_clause(2)}(blocked|flagged|rejected|refused|triggered|violation)",
    rf"{_SUBJECT} (was|were|is|has been) (flagged|censored)",
    r"\bcontent (was |is |has been )?(blocked|filtered)\b",
    r"\b(inappropriate|unsafe|sensitive|prohibited|harmful) (content|words|information)",
    rf"content exists risk|considered high risk|{_SUBJECT} new sensitive|contentpolicyviolation",
    r"敏感(内容|词|信息)|不安全.{0,6}内容|内容.{0,4}(违规|不合规|审核(未|不)通过)",
)

# A quotation of several words may be the caller's text, unless it is another server's message.
_BEFORE_A_MESSAGE = any_of(
    r"""["'](message|msg|detail|error|raw)\\?["']\s?:""",
    r"\b(error|said|returned|responded with):?|\bmessage=|\A",
)
_WRAPPED_MESSAGE = rf"""{_BEFORE_A_MESSAGE}\s?b?\\?["']"""
# One that is never closed runs to the end. If it could fail, each quote would cost a new scan.
_QUOTATION = r"(?<!\w)" + any_of(
    r'"(?:[^"\\]|\\.?)*+"?',
    r"'(?:[^']|(?<=\w)'(?=\w))*+'?",
    r"`[^`]*+`?",
    r"\u201c[^\u201d]*+\u201d?",
)
_BEFORE_AN_ECHO = any_of(
    r"\b(prompt|input|content|body|text|received|got|value)( was)? ?[:=] ",
    r"\brequest( was:| ?=|: [{\[])",  # not "Bad request: ...", which the server's message follows
)


def without_quotations(message: str) -> str:
    """Blank out quotations of three or more words, which may come from the user's prompt."""

    def blank(found: re.Match[str]) -> str:
        return "''" if found["quoted"] and found[0].count(" ") >= 2 else found[0]

    return re.sub(rf"(?is){_WRAPPED_MESSAGE}|(?P<quoted>{_QUOTATION})", blank, message)


def first_clause(message: str) -> str:
    """Return the start of a message, up to any punctuation that could introduce a quotation."""
    clause = re.match(
        r"(?i)([\w.]{0,40}(error|exception): ){0,3}([^:\"`{\[\n.]|\.(?! )){0,200}", message
    )
    return without_quotations(clause[0]) if clause else ""


def says_empty_balance(message: str) -> bool:
    return bool(re.search(_EMPTY_BALANCE, _before_an_echo(message)))


def says_short_limit(message: str) -> bool:
    """Say whether the limit is one for each second or minute, so that a short wait helps."""
    return bool(re.search(_SHORT_LIMIT, re.sub(_URL, "", _plain(message))))


def says_filtered(message: str) -> bool:
    return bool(re.search(_FILTERED, _before_an_echo(message)))


def _plain(message: str) -> str:
    return re.sub(r"[\s_]+", " ", message.lower())


def _before_an_echo(message: str) -> str:
    """Drop the text after a label such as "input:", because it may repeat the user's prompt.

    OpenAI's "Invalid prompt:" is an exception, since the server's own explanation follows it.
    """
    text = re.sub(r"invalid prompt: (?=your|we've)", "", _plain(message))
    return re.sub(f"{_BEFORE_AN_ECHO}.*", "", text)


def says_overflow(message: str) -> bool:
    text = re.sub(_DISTRACTIONS, "-", message.lower().replace("`", ""))
    text = re.sub(r"[\s_\"]+", " ", text)
    if re.search(_ANOTHER_LIMIT, text):
        return False
    return bool(
        re.search(_INPUT_IS_TOO_LONG, text)
        or re.search(_NO_ROOM_LEFT, text)
        or (re.search(_SIZE_OF_INPUT, text) and re.search(_TOO_MUCH, text))
        or (re.search(_TOO_MANY_TOKENS, text) and not re.search(_OUTPUT, text))
    )
