"""Whether a server's message says that the prompt does not fit the model's context.

Servers word that in dozens of ways, so the idea is matched: a size of the input is named, and
something is too much. Every pattern has bounded repeats only, so the time is linear.
The patterns are compiled on first use, which keeps the import quick.
"""

import re

# Words that look like the idea and are not it. They are blanked first.
_DISTRACTIONS = (
    r"context:? (deadline exceeded|cancell?ed)"
    r"|input (validation|should|must be a)"
    r"|(?<!\+ )(?<!and )max_\w{0,12}tokens must be (less|<)"  # the output's own limit
    r"|(took|takes|taking|waited) too long"
    r"|(input|message)[ _](image|audio|video|file|schema|queue|id\b)s?|prompt_cache\w{0,12}"
    r"|https?://\S{1,200}"
    r"|\b(messages|input)(\[\d{1,9}\]|\.\d{1,9})[\w.\[\]]{0,80}"  # the path of one field
)
_ANOTHER_LIMIT = (
    r"per (second|min|hour|day|month)|(hour|dai|week|month)ly|\btp[md]\b|rate limit|quota"
    r"|credits?\b|out of memory|\bvram\b|\d ?(mb|mib|megabytes|pixels)\b"
    r"|(exceeds?|than|above|which is) the (\S{1,24} ){0,4}(output|completion) (tokens?|limit)"
)

_INPUT = r"\b(prompt|input|context|conversation|history|message)s?"
_SIZE_OF_INPUT = (
    rf"{_INPUT}[ -](length|window|size|limit|token)"
    r"|\b(model|sequence|seq) len|\bn ctx\b|\bmodel's context"
    rf"|(tokens|length) (in|of) (the |your )?{_INPUT}"
    rf"|{_INPUT} (has|have|contains?|is|of|with) \d{{1,12}} tokens"
)
_TOO_MUCH = (
    r"exceed|surpass|overflow|overrun|too (long|large|big|many|small)|\bover the\b|beyond|above"
    r"|(longer|greater|larger|bigger|more) than|(not|n't) fit|\bis full|reached|reduce|shorten"
    r"|must be (<|less|at most|no)|should be (\[|<|less)|\d (tokens )?> \d|\b(only|at most) \d"
    r"|max(imum)? (\w{1,12} )?(context|prompt|input)( \w{1,8})? (is|of) |\blimit (is|of) \d"
)
_INPUT_IS_TOO_LONG = (
    rf"{_INPUT} (\S{{1,24}} ){{0,3}}(too (long|large|big)|overflow|longer than)"
    rf"|{_INPUT} (\S{{1,24}} ){{0,3}}exceed(s|ed)? (\S{{1,24}} ){{0,5}}(length|tokens?|context)\b"
    r"|(exceed(s|ed)?|overflows?|fit in(to)?|too (long|large|big) for|out of) "
    r"(\S{1,24} ){0,3}context\b"
    rf"|(total|combined) (\S{{1,24}} ){{0,3}}\(?{_INPUT} (\S{{1,24}} ){{0,6}}exceed"
    r"|request (is )?too (long|large) (\S{1,24} ){0,4}\d{1,12} tokens"
    r"|\bat most \d{1,12} tokens of context|exceeds the model's maximum of \d{1,12} tokens"
    rf"|{_INPUT} must have less than \d{{1,12}} tokens"
    r"|(上下文|输入|prompt).{0,12}(超长|过长|超过|超出)|(超过|超出).{0,12}(上下文|输入长度)"
)

# These name no input, so they are about it only where the output is not named either.
_TOO_MANY_TOKENS = (
    r"too many (total |text )?tokens|tokens? limit exceeded|max size: \d{1,12} tokens"
    r"|exceed(s|ed)? (\S{1,24} ){0,4}tokens? limit|(total|number of) tokens (\S{1,24} ){0,6}exceed"
)
_OUTPUT = r"max ?(new )?tokens|output|completion"


def says_overflow(message: str) -> bool:
    text = re.sub(_DISTRACTIONS, "-", message.lower().replace("`", ""))
    text = re.sub(r"[\s_\"]+", " ", text)
    if re.search(_ANOTHER_LIMIT, text):
        return False
    return bool(
        re.search(_INPUT_IS_TOO_LONG, text)
        or (re.search(_SIZE_OF_INPUT, text) and re.search(_TOO_MUCH, text))
        or (re.search(_TOO_MANY_TOKENS, text) and not re.search(_OUTPUT, text))
    )
