"""The manual's tables of options and adjustments say what the code does."""

import pytest

from svir_core import Error, Schema
from svir_core._encoding.options import OPTIONS
from svir_core._values.jsontext import get_path

from ..core.samples import encode
from ..manual.pages import PAGES
from ..recordings import PROTOCOLS
from .servers import CITY, HI, WEATHER, Backend

SAMPLES = {
    "max_tokens": 100,
    "temperature": 0.5,
    "top_p": 0.5,
    "stop": ["END"],
    "seed": 7,
    "tools": [WEATHER],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "response_format": Schema("place", CITY),
    "logprobs": 2,
    "web_search": True,
    "reasoning_effort": "high",
}


def table(page, heading):
    """Return the first table under a heading, as a row of cells by the text of its first cell."""
    lines = (
        PAGES[page].split(f"## {heading}\n")[1].partition("\n|")[2].split("\n\n")[0].splitlines()
    )
    header, _, *rows = [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_the_table_of_options_has_each_option_and_its_place_on_each_protocol():
    rows = table("protocols.md", "Options")
    assert [*rows] == [*OPTIONS]
    for name, option in OPTIONS.items():
        assert rows[name]["kind"] == ("demand" if option.is_demand else "preference")
        for protocol in PROTOCOLS:
            cell = rows[name][protocol]
            if protocol in option.paths:
                assert cell == option.paths[protocol]
            else:
                assert cell in (
                    ("dropped",) if option.is_extra else ("refused", "svir", "prompt", "dropped")
                )


@pytest.mark.anyio
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if not option.is_extra])
async def test_a_request_gets_what_the_table_of_options_says(name, protocol):
    cell = table("protocols.md", "Options")[name][protocol]
    plain = HI.replace(tools=[WEATHER] if name in ("tool_choice", "parallel_tool_calls") else ())
    request = plain.replace(**{name: SAMPLES[name]})

    async def is_sent(adapt):
        backend = Backend(protocol, adapt=adapt)
        try:
            await backend.ask(request)
        except Error as error:  # the scripted answer has no tool call and no log probabilities
            assert error.kind in ("unsupported", "invalid_output")
        return bool(backend.sent)

    levels = [await is_sent(adapt) for adapt in (False, True, "all")]
    lowest = {"svir": 1, "prompt": 2, "dropped": 2, "refused": 3}.get(cell, 0)
    assert levels == [level >= lowest for level in range(3)]
    if not lowest:
        assert get_path(encode(request, protocol), cell) != get_path(encode(plain, protocol), cell)


def test_the_table_of_adjustments_has_each_protocols_rules():
    rows = table("adapting.md", "What svir added or sent back")
    shown = {(name, each) for name, row in rows.items() for each in row["protocols"].split(", ")}
    formats = [protocol.Encoder().format for protocol in PROTOCOLS.values()]
    # After a colon comes the field that a rule is about, as in "echoed_field:id".
    rules = {
        (rule.name.partition(":")[0], each.protocol) for each in formats for rule in each.rules
    }
    assert shown == rules
