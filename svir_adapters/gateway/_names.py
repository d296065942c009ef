"""Making the names of adjustments safe to show.

A field that svir leaves out is named as the caller wrote it, so a name can be any text. The caller
gets its plain names back in a header. The log is read by others, so it shows only the names that
are made of the protocols' own terms.
"""

import re
from collections.abc import Iterable

is_plain = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch

_MOST_NAMES = 32
_TERMS = frozenset(
    """
    allowed anthropic audio bash beta bias breakpoint budget cache cached call callers calls
    candidate choice citations client code computer config content context control count custom
    defer description detail display domains eager echoed editor effort empty encrypted examples
    execution fetch field file filters form format frequency function generation geo google grammar
    id identifier ids image images in include inference input instructions interpreter json k key
    labels level limit loading local location logit logprobs management max mcp media message
    metadata min mime modalities n name obfuscation openai options order output p parallel penalty
    phase prediction presence preview prompt reasoning repeat repetition required resolution
    response results retention returned role safety schema search seed sequences service settings
    shell signature size speed stand stop store stream streaming strict summary system temperature
    text thinking thoughts tier title token tokens tool tools top truncation type url usage use user
    uses verbosity web
    """.split()  # noqa: SIM905
)
_TERM = re.compile(r"[A-Z]?[a-z]+|[^_.-]")  # of a name in snake case or in camel case
_VERSION = re.compile(r"_20\d{6}$")  # as in "web_search_20250305"


def for_a_header(names: Iterable[str]) -> str:
    return ", ".join(_few(name if is_plain(name) else "other" for name in names))


def for_the_log(names: Iterable[str]) -> list[str]:
    return _few(name if _is_known(name) else "other" for name in names)


def _is_known(name: str) -> bool:
    if not is_plain(name):
        return False
    return all(term.lower() in _TERMS for term in _TERM.findall(_VERSION.sub("", name)))


def _few(names: Iterable[str]) -> list[str]:
    few = sorted(set(names))
    return few if len(few) <= _MOST_NAMES else [*few[:_MOST_NAMES], "..."]
