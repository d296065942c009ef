"""Every recorded response gives its right result, however it is cut."""

import re

import pytest

from svir_core import error_for

from ..recordings import CASES, HOSTED, PROTOCOLS
from ..wire import Outcome, bytewise, drive

CUTS = {
    "whole": lambda body: [body],
    "bytes": bytewise,
    "events": lambda body: re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body),
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_each_recording_decodes_to_its_expected_outcome(case, cut):
    if case.is_for_a_decoder:
        outcome = drive(PROTOCOLS[case.protocol].Decoder(), CUTS[cut](case.body))
    else:
        outcome = Outcome([], None, error_for(case.status, case.headers, case.body))

    expect = dict(case.expect)
    if error := outcome.error:
        assert expect.pop("message_has", "") in (error.server_message or "")
        got = {
            "error": error.kind,
            "retryable": error.retryable,
            "retry_after": error.retry_after,
            "text": outcome.text,
        }
        assert "error" in expect, error
    else:
        answer = outcome.completion
        assert (answer.text, answer.reasoning) == (outcome.text, outcome.reasoning)
        calls = [{"id": c.id, "name": c.name, "arguments": c.json()} for c in answer.calls]
        for call, wanted in zip(calls, expect.get("calls", []), strict=False):
            if "id" not in wanted:
                assert re.fullmatch("[a-zA-Z0-9]{9}", call.pop("id"))
        got = {
            "finish": answer.finish,
            "text": answer.text,
            "reasoning": answer.reasoning,
            "calls": calls,
            "images": len(answer.images),
            "usage": answer.usage and {"input": answer.usage.input, "output": answer.usage.output},
        }
    assert {key: got.get(key) for key in expect} == expect


@pytest.mark.skipif(not HOSTED, reason="SVIR_HOSTED_CASES is not set")
def test_hosted_cases_were_found():
    assert any(case.name.startswith("messages-anthropic") for case in CASES)
