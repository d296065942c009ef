"""Recognises error messages about a context overflow, a spent quota or a content filter.

Servers phrase each of these in dozens of ways, so a pattern matches an idea and its synonyms, not
an exact sentence. Each stands beside a message that it was written for, as public bug reports quote
it, in some cases shortened. Add no pattern without one.

Repetition in the patterns is bounded, so matching takes linear time. They are compiled on first
use, which keeps the import quick.
"""

import re
from typing import NamedTuple


class Wording(NamedTuple):
    server: str
    example: str
    pattern: str


def any_of(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


def _gap(words: int) -> str:
    """Return a pattern for up to so many words, each with the space after it."""
    return rf"(?:\S{{1,24}} ){{0,{words}}}"


def _gap_in_clause(words: int) -> str:
    """Like `_gap`, but without punctuation, so that a match stays inside one clause."""
    return rf"(?:\w{{1,12}} ){{0,{words}}}"


def _both(first: str, second: str) -> str:
    """Return a pattern for a message that has both, anywhere and in any order."""
    return rf"\A(?=.*{first})(?=.*{second})"


_URL = r"https?://\S{1,200}"

# An overflow of the context.

# These phrases resemble an overflow but mean something else, so they are removed before matching.
_DISTRACTIONS = any_of(
    r"context:? (deadline exceeded|cancell?ed)",  # any server that is written in Go
    r"input (validation|should|must be a)",  # any server that uses pydantic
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
_TOO_MUCH = any_of(
    r"exceed|surpass|overflow|overrun|too (long|large|big|many|small)|\bover the\b|beyond|above",
    r"(longer|greater|larger|bigger|more) than|(not|n't) fit|\bis full|reached|reduce|shorten",
    r"must be (<|less|at most|no)|should be (\[|<|less)|\d (tokens )?> \d",
    r"\b(only|at most|supports up to) \d|\blimit (is|of) \d",
    r"max(imum)? (\w{1,12} )?(context|prompt|input)( \w{1,8})? (is|of) ",
)
_LACK = r"\b(no|not enough|insufficient|out of|zero|0|(not|n't) (have|leave)|isn't enough)"
_ROOM = r"(room|space|capacity|budget|headroom|tokens)"
# A message that does not say which tokens it means is an overflow unless it mentions the output.
_NOT_OF_THE_OUTPUT = r"\A(?!.*(max ?(new )?tokens|output|completion)).*"

OVERFLOW = (
    Wording(
        "Anthropic",
        "prompt is too long: 200500 tokens > 200000 maximum",
        rf"{_INPUT} {_gap(3)}(too (long|large|big)|overflow|longer than)",
    ),
    Wording(
        "Z.ai",
        "Prompt exceeds max length",
        rf"{_INPUT} {_gap(3)}exceed(s|ed)? {_gap(5)}(length|tokens?|context)\b",
    ),
    Wording(
        "llama.cpp",
        "the request exceeds the available context size, try increasing it",
        r"(exceed(s|ed)?|overflows?|fit in(to)?|too (long|large|big) for|out of) "
        rf"{_gap(3)}context\b",
    ),
    Wording(
        "Gemini",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        _both(rf"{_INPUT}[ -](length|window|size|limit|token)", _TOO_MUCH),
    ),
    Wording(
        "vLLM",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        _both(r"(\b(model|sequence|seq) len|\bn ctx\b|\bmodel's context)", _TOO_MUCH),
    ),
    Wording(
        "Groq",
        "Please reduce the length of the messages or completion.",
        _both(rf"(tokens|length) (in|of) (the |your )?{_INPUT}", _TOO_MUCH),
    ),
    Wording(
        "Mistral",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        _both(rf"{_INPUT} (has|have|contains?|is|of|with) \d{{1,12}} tokens", _TOO_MUCH),
    ),
    Wording(
        "Cohere",
        "too many tokens: total number of tokens (prompt and prediction) cannot exceed 2048",
        rf"(total|combined) {_gap(3)}\(?{_INPUT} {_gap(6)}exceed",
    ),
    Wording(
        "TGI",
        "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
        rf"{_INPUT} must have less than \d{{1,12}} tokens",
    ),
    Wording(
        "GitHub Models",
        "Request body too large for gpt-4o model. Max size: 8000 tokens.",
        rf"request (body |is )?too (long|large) {_gap(6)}\d{{1,12}} tokens",
    ),
    Wording(
        "Kimi",
        "Invalid request: Your request exceeded model token limit: 262144",
        rf"{_NOT_OF_THE_OUTPUT}(exceed(s|ed)? {_gap(4)}tokens? limit|tokens? limit exceeded)",
    ),
    Wording(
        "Volcengine",
        "Total tokens of image and text exceed max message tokens.",
        _NOT_OF_THE_OUTPUT
        + any_of(rf"(total|number of) tokens {_gap(6)}exceed", r"too many (total |text )?tokens"),
    ),
    Wording(
        "Codex",
        "Codex ran out of room in the model's context window.",
        any_of(
            rf"{_LACK} {_gap(2)}{_ROOM} {_gap(7)}(in|of|within) {_gap(3)}context\b",
            rf"{_LACK} {_gap(1)}context ({_ROOM}|left|remain|window (left|space))",
            rf"{_INPUT} {_gap(12)}(leav\w{{2,3}}|has|left) (no|zero) {_ROOM}",
        ),
    ),
    Wording(
        "Kiro",
        "Context window is full. Reduce conversation history, system prompt, or tools.",
        any_of(
            rf"\bcontext {_gap(3)}(full\b|exhausted|used up|filled up)",
            rf"{_INPUT} {_gap(4)}(fill(s|ed)?|use[sd] up|exhaust\w{{1,2}}) {_gap(4)}context",
            rf"{_INPUT} {_gap(4)}(uses|takes up|occupies|consumes) the (whole|entire|full) context",
        ),
    ),
    # vLLM gives the answer what the prompt leaves, and llama.cpp says this when the context fills.
    Wording("vLLM", "max_tokens must be at least 1, got -120.", r"must be at least 1, got -\d"),
    Wording("llama.cpp", "context shift is disabled", r"\Acontext shift is disabled"),
    Wording(
        "Zhipu",
        "Prompt 超长",
        r"(上下文|输入|prompt).{0,12}(超长|过长|超过|超出|已满)|(超过|超出).{0,12}(上下文|输入长度)",
    ),
)

# An empty balance, or a cap on spending that has been reached.

_MONEY = r"(balance|credits?|funds|wallet)\b"
_NONE_OF = any_of(
    r"insufficient|not enough|no|out of|negative|exhausted|depleted|used (up|all)|zero|low",
    r"(not|\w{2,4}n't) have (any|enough|sufficient)|requires more",
)
_IS_GONE = any_of(
    r"too low|insufficient|exhausted|depleted|not (enough|sufficient)|empty|negative|zero",
    r"used up|r[ua]n out|ha(s|ve) expired|is \$?0(\.0{1,8})?(?![.,]?\d)",
)
# A cap that the account's owner set. A bare "usage limit" or "budget" may be a rate, or of tokens.
_CAP = r"(billing hard|spend(ing)?|credit|specified (\w{1,12} )?(api )?usage) (limit|cap)"

EMPTY_BALANCE = (
    Wording(
        "DeepSeek", "Insufficient Balance", rf"\b{_NONE_OF} {_gap_in_clause(3)}{_MONEY}(?! card)"
    ),
    Wording(
        "Anthropic",
        "Your credit balance is too low to access the Anthropic API.",
        rf"\b{_MONEY} (\S{{1,16}} ){{0,4}}{_IS_GONE}",
    ),
    Wording(
        "OpenAI",
        "Billing hard limit has been reached",
        rf"{_CAP}s? {_gap_in_clause(2)}(reached|exceeded)",
    ),
    Wording(
        "Anthropic",
        "You have reached your specified workspace API usage limits.",
        rf"(reach(ed|ing)|exceeded) {_gap_in_clause(3)}({_CAP}|(included|free|monthly) credits)",
    ),
    Wording(
        "Kimi",
        "Your account is suspended, please recharge your account",
        r"\b(top[ -]up|recharge) your|\bplease (top[ -]up|recharge)",
    ),
    Wording(
        "DeepInfra",
        "You need positive balance to do inference.",
        rf"\bpositive (credit )?balance|\b(add|buy|purchase) (more )?{_MONEY} {_gap(3)}to continue",
    ),
    Wording(
        "Cerebras",
        "Payment required to access this resource. Visit your billing tab.",
        r"payment required|\bno payment method|\bin arrears|(overdue|unpaid) (pay|balance|invoice)",
    ),
    Wording(
        "DashScope",
        "Access denied, please make sure your account is in good standing.",
        r"make sure your account is in good standing",
    ),
    Wording("Anthropic", "You're out of extra usage.", r"out of extra usage"),
    Wording(
        "Groq",
        "Organization has blocked API access because a spend alert threshold was met",
        r"\bspend alert",
    ),
    Wording("OpenRouter", "Key limit exceeded (total limit).", r"\Akey limit exceeded( \(|\.|\Z)"),
    Wording(
        "LiteLLM",
        "Budget has been exceeded! Current cost: 10.1, Max budget: 10.0",
        r"budget has been exceeded! |\bexceededbudget",
    ),
    Wording(
        "One API",
        "user quota is not enough",
        r"\b(user|token) quota is not enough|\b(insufficient|no remaining) quota",
    ),
    Wording(
        "DashScope",
        "The free tier of the model has been exhausted.",
        rf"free (tier|trial) (?!rate|limit){_gap_in_clause(5)}(exhausted|expired|used up)",
    ),
    Wording(
        "Zhipu", "余额不足或无可用资源包,请充值。", r"余额不足|余额已|欠费|额度不足|额度已用|请充值"
    ),
)

# An allowance for a period. It is a rate limit if the period is short, and a quota if it is long.

_SHORT_PERIOD = any_of(
    r"(\bper|\beach|\bevery|/)[ -]?(\d{1,3} )?(second|sec|minute|min)s?(\b|per)",
    r"\b([tr]pm|qp[sm]|rps)\b|per(second|minute)|\bminute (quota|limit)|每分钟|每秒",
)
_ALLOWANCE = r"(limit|quota|allowance|allocation|allotment|cap|budget|usage|credit|threshold)"
_LONG = r"(day|week|month|billing (cycle|period)|24 ?h(ours?)?)\b"
_SPENT = any_of(
    r"(?<!not )(?<!not been )(exceed|reach|exhaust|used (up|all)|\bhit\b|crossed|spent|depleted)",
    r"too many|limited to|\bout of|\bover (the|your)|\bno more|上限|用完|用尽|超出|超过",
)
_ADVICE = r"\b(upgrad|increas|rais(e|ing)\b|higher|unlock|subscrib|switch)"

SPENT_ALLOWANCE = (
    Wording(
        "Groq",
        "Rate limit reached for model `m` on tokens per day (TPD): Limit 100000, Used 99512",
        rf"(\bper|\beach|\bevery|\ba|\s/|(?<=s)/)[ -]?{_LONG}|\b[tr]pd\b",
    ),
    Wording(
        "Ollama",
        "you've reached your weekly usage limit, please wait or upgrade to continue",
        rf"\b((dai|week|month)ly|(today|week|month)'s|24.hour)\S{{0,8}} {_gap(3)}{_ALLOWANCE}",
    ),
    Wording(
        "Kimi",
        "You've reached your usage limit for this billing cycle.",
        rf"{_ALLOWANCE}s? {_gap(3)}(for|in|of|this) {_gap(2)}({_LONG}|today)",
    ),
    Wording(
        "GitHub Models",
        "Rate limit of 50 per 86400s exceeded for UserByModelByDay.",
        r"\bper 86400 ?s",
    ),
    Wording("Zhipu", "您已达到每周/每月使用上限", r"[每今当本][日天周月]"),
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

FILTERED = (
    Wording(
        "Anthropic",
        "Output blocked by content filtering policy",
        any_of(
            rf"\b{_BLOCKED}:? {_gap(7)}{_GUARD}",
            rf"{_GUARD}\w{{0,4}} {_gap_in_clause(2)}"
            r"(blocked|flagged|rejected|refused|triggered|violation)",
        ),
    ),
    Wording(
        "OpenRouter",
        "This model requires moderation on OpenAI. Your input was flagged for violence",
        rf"{_SUBJECT} (was|were|is|has been) (flagged|censored)",
    ),
    Wording(
        "AgentRouter", "content-blocked", r"\bcontent[ -](was |is |has been )?(blocked|filtered)\b"
    ),
    Wording(
        "DashScope",
        "Input data may contain inappropriate content.",
        r"\b(inappropriate|unsafe|sensitive|prohibited|harmful) (content|words|information)",
    ),
    Wording("DeepSeek", "Content Exists Risk", r"content exists risk"),
    Wording(
        "Kimi",
        "The request was rejected because it was considered high risk",
        r"considered high risk",
    ),
    Wording("MiniMax", "input new_sensitive (1026)", rf"{_SUBJECT} new sensitive"),
    Wording("LiteLLM", "litellm.ContentPolicyViolationError", r"contentpolicyviolation"),
    Wording(
        "Zhipu",
        "系统检测到输入或生成内容可能包含不安全或敏感内容",
        r"敏感(内容|词|信息)|不安全.{0,6}内容|内容.{0,4}(违规|不合规|审核(未|不)通过)",
    ),
)

_BEFORE_AN_ECHO = any_of(
    r"\b(prompt|input|content|body|text|received|got|value)( was)? ?[:=] ",
    r"\brequest( was:| ?=|: [{\[])",  # not "Bad request: ...", which the server's message follows
)


def says_overflow(message: str) -> bool:
    text = re.sub(_DISTRACTIONS, "-", message.lower().replace("`", ""))
    text = re.sub(r"[\s_\"]+", " ", text)
    return not re.search(_ANOTHER_LIMIT, text) and _matches(OVERFLOW, text)


def says_empty_balance(message: str) -> bool:
    return _matches(EMPTY_BALANCE, _before_an_echo(message))


def says_spent_allowance(message: str) -> bool:
    """Say whether an allowance for a day or longer is used up, so that no retry will help.

    A message about a limit for each minute often goes on to name the daily one, or to offer a
    larger one. So a long period counts only in a sentence that says that something is spent, and
    only before any short period or advice in that sentence.
    """
    for sentence in re.split(r"[.;!] ", re.sub(_URL, "", _before_an_echo(message))):
        statement = re.sub(f"{any_of(_SHORT_PERIOD, _ADVICE)}.*", "", sentence)
        if re.search(_SPENT, statement) and _matches(SPENT_ALLOWANCE, statement):
            return True
    return False


def says_short_limit(message: str) -> bool:
    """Say whether the limit is one for each second or minute, so that a short wait helps."""
    return bool(re.search(_SHORT_PERIOD, re.sub(_URL, "", _plain(message))))


def says_filtered(message: str) -> bool:
    return _matches(FILTERED, _before_an_echo(message))


def _matches(wordings: tuple[Wording, ...], text: str) -> bool:
    return any(re.search(wording.pattern, text) for wording in wordings)


def _plain(message: str) -> str:
    return re.sub(r"[\s_]+", " ", message.lower())


def _before_an_echo(message: str) -> str:
    """Drop the text after a label such as "input:", because it may repeat the user's prompt.

    OpenAI's "Invalid prompt:" is an exception, since the server's own explanation follows it.
    """
    text = re.sub(r"invalid prompt: (?=your|we've)", "", _plain(message))
    return re.sub(f"{_BEFORE_AN_ECHO}.*", "", text)
