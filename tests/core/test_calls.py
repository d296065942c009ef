"""Tool calls in Chat Completions."""

import re

import pytest

from svir_core import CutCall, Error, Limits, ToolCall, ToolCallDelta

from ..wire import chat, chunk, piece, read, sse

MODES = ["lenient", "strict"]
X, Y = '{"x": 1}', '{"y": 2}'
ARGUMENTS = r' {"a": [-1.5e+3, true, false, null, {}], "b\"": "\u00e9\ud83d\ude00\\"}'


def calls(*pieces, mode="lenient", finish="tool_calls", **options):
    return read(chat(*pieces, finish=finish), mode, **options)


def one(*arguments, **options):
    return calls(piece(0, "a", "f"), *(piece(arguments=a) for a in arguments), **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
def test_interleaved_tool_call_deltas_are_assembled(mode, finish):
    outcome = calls(
        piece(0, "a", "fi", '{"x"'),
        piece(1, "b", "g"),
        piece(0, "a", "nd", ": 1}"),
        piece(1),
        mode=mode,
        finish=finish,
    )
    answer = outcome.completion
    assert (answer.finish, answer.repairs) == ("tool_calls", ())
    assert answer.calls == (ToolCall("a", "find", X), ToolCall("b", "g", "{}"))
    assert outcome.deltas == [
        ToolCallDelta(0, "a", "fi", '{"x"'),
        ToolCallDelta(1, "b", "g", ""),
        ToolCallDelta(0, None, "nd", ": 1}"),
    ]


@pytest.mark.parametrize("mode", MODES)
def test_broken_tool_calls_fail_in_strict_and_lenient_mode(mode):
    assert calls(mode=mode).result == "protocol"
    assert calls(piece(0, "a", None, X), mode=mode).result == "protocol"
    assert calls(piece(0, "a", "f", X), mode=mode, finish="content_filter").result == "protocol"
    assert calls(chunk(tool_calls=[{"type": "custom"}]), mode=mode).result == "unsupported"
    three = [piece(n, f"id{n}", "f") for n in range(3)]
    assert calls(*three, mode=mode, limits=Limits(tool_calls=3)).result == "tool_calls"
    assert calls(*three, mode=mode, limits=Limits(tool_calls=2)).result == "response_limit"
    assert one('{"a": ' + "[" * 100_000, mode=mode).result == "response_limit"


@pytest.mark.parametrize("mode", MODES)
def test_a_length_finish_marks_every_tool_call_as_cut(mode):
    answer = calls(piece(0, "a", "f", X), piece(1, None, None, "{"), mode=mode, finish="length")
    assert answer.completion.calls == ()
    assert answer.completion.cut_calls == (CutCall("a", "f", X), CutCall(None, None, "{"))


def test_a_failure_keeps_the_calls_so_far():
    error = read(sse(piece(0, "a", "f", '{"x": "\ud83d'))).error
    assert error.partial.cut_calls == (CutCall("a", "f", '{"x": "\ufffd'),)


def test_arguments_that_stop_anywhere_in_a_value_were_cut():
    for end in range(2, len(ARGUMENTS)):
        cut = ARGUMENTS[:end]
        assert one(cut).completion.cut_calls == (CutCall("a", "f", cut),), cut
        assert one(cut, mode="strict").result == "protocol"
    assert one(*ARGUMENTS).completion.calls[0].arguments == ARGUMENTS
    assert one("{}", '{"x": "raw\nbreak').result == "length"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "mistake",
    ["{x: 1}", '{"x": 1,}', '{"x": 1}}', "[1]", "5", '"x"', '{"x": NaN}', "it is", "9" * 5000],
)
def test_the_models_mistake_is_delivered_as_it_came(mistake, mode):
    (call,) = one(mistake, mode=mode).completion.calls
    assert call.arguments == mistake
    with pytest.raises(Error, match="invalid_output"):
        call.json()


@pytest.mark.parametrize(
    ("pieces", "whole", "repair"),
    [
        (["null"], "{}", "null_arguments"),
        (['{"', '{"x":', X], X, "repeated_arguments"),
        (['{"x"', ": 1}", '{"x":1}'], X, "repeated_arguments"),
        (["{}", X], X, "repeated_arguments"),
        (["{} {}"], "{}", "repeated_arguments"),
    ],
)
def test_arguments_are_repaired(pieces, whole, repair):
    answer = one(*pieces).completion
    assert (answer.calls[0].arguments, answer.repairs) == (whole, (repair,))
    (unrepaired,) = one(*pieces, mode="strict").completion.calls
    assert unrepaired.arguments == "".join(pieces)


def test_conflicting_or_already_valid_arguments_are_not_repaired():
    assert one(X, Y).result == one(X, '{"x": true}').result == "protocol"
    assert one('{"a":', '{"a":1}}').completion.calls[0].json() == {"a": {"a": 1}}
    assert one('{"x": "\ud83d', '\ude00"}').completion.calls[0].json() == {"x": "😀"}


def test_arguments_may_be_an_object_instead_of_a_string():
    assert one({"x": "é"}).completion.calls[0].json() == {"x": "é"}
    assert one({"x": "é"}, mode="strict").result == "protocol"


def test_a_tool_call_of_another_type_is_read_if_it_has_a_function():
    assert calls(piece(0, "a", "f", type="builtin_function")).result == "tool_calls"


MADE_UP = "made up"


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([(None, "a", "f", X), (None, "b", "g", Y)], [("a", "f", X), ("b", "g", Y)]),
        ([(-1, "a", "f", X)], [("a", "f", X)]),
        ([(0, "a", "f", X), (2, "b", "g", Y)], [("a", "f", X), ("b", "g", Y)]),
        (
            [(0, "a", "f", ""), (0, "b", "g", ""), (0, "a", None, X), (0, None, None, Y)],
            [("a", "f", X), ("b", "g", Y)],
        ),
        ([(0, "a", "f", ""), (0, "z", None, X)], [("a", "f", X)]),
        ([(0, None, "f", X), (0, None, "g", Y)], [(MADE_UP, "f", X), (MADE_UP, "g", Y)]),
        ([(0, None, "f", X), (0, None, "f", X)], [(MADE_UP, "f", X), (MADE_UP, "f", X)]),
        (
            [(0, None, "f", '{"x": "}\\'), (0, None, "f", '"}'), (0, None, "f", '"}')],
            [(MADE_UP, "f", '{"x": "}\\"}"}')],
        ),
        ([(0, "a", "f", X), (1, "a", "f", '{"x":1}')], [("a", "f", X)]),
        ([(0, "a", "f", X), (1, "a", "f", Y)], [("a", "f", X), (MADE_UP, "f", Y)]),
    ],
)
def test_lenient_sorts_out_indices_and_ids(pieces, expected):
    answer = calls(*(piece(*fields) for fields in pieces)).completion
    found = [(re.sub("^[a-zA-Z0-9]{9}$", MADE_UP, c.id), c.name, c.arguments) for c in answer.calls]
    assert found == expected
    assert len({call.id for call in answer.calls}) == len(expected)
    assert answer.repairs
    assert calls(*(piece(*fields) for fields in pieces), mode="strict").result == "protocol"


def test_strict_judges_indices_and_ids_even_with_length():
    def result(*pieces):
        return calls(*pieces, mode="strict", finish="length").result

    assert result(piece(1, "a", "f")) == "protocol"
    assert result(piece(0, "a", "f"), piece(1, "a", "g")) == "protocol"
    assert result(piece(0, "a", "f"), piece(0, "b")) == "protocol"
    assert result(piece(128, "a", "f")) == "response_limit"
    assert result(piece(0, None, "f")) == "length"


def test_strict_orders_calls_by_index_and_lenient_by_arrival():
    pieces = piece(1, "b", "g"), piece(0, "a", "f")
    assert [call.id for call in calls(*pieces, mode="strict").completion.calls] == ["a", "b"]
    assert [delta.index for delta in calls(*pieces).deltas] == [0, 1]


def test_a_made_up_id_depends_on_the_answer_and_is_never_taken():
    def made_up(*more, **head):
        return calls({**piece(0, None, "f", X), **head}, *more).completion.calls[0].id

    assert made_up() == made_up()
    assert len({made_up(), made_up(id="c2"), made_up(created=5)}) == 3
    assert made_up(piece(1, made_up(), "g")) != made_up()


def test_white_space_before_a_call_stays_before_it():
    space, call = calls(chunk(content="\n\n"), piece(0, "a", "f", X)).completion.parts
    assert (space.text, call.id) == ("\n\n", "a")


def test_null_counts_as_complete_arguments():
    outcome = calls(piece(0, None, "f", "nu"), piece(arguments="ll"), piece(0, None, "g", X))
    assert [(c.name, c.arguments) for c in outcome.completion.calls] == [("f", "{}"), ("g", X)]
