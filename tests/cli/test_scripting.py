"""The command line as a script uses it: its options, its pipes and its exit statuses."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from importlib import metadata

import pytest

from svir_adapters.testing import Reply
from svir_core import Usage

from ..recordings import BY_NAME, PROTOCOLS

COMMAND = [sys.executable, "-m", "svir_adapters.cli"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
CLOSED_CITY = CITY | {"required": ["city"], "additionalProperties": False}


def asking(server, *options, prompt="Hi"):
    return ["ask", prompt, "--url", server.url, "--model", "m", *options]


def prompt_of(server):
    return server.requests[-1].json()["messages"][0]["content"]


@pytest.fixture
def stdin():
    """Put a pipe with these bytes on standard input, until the test ends."""
    saved = os.dup(0)

    def put(data):
        read, write = os.pipe()
        os.write(write, data)
        os.close(write)
        os.dup2(read, 0)
        os.close(read)

    yield put
    os.dup2(saved, 0)
    os.close(saved)


def test_version_prints_the_installed_version(svir, capsys):
    with pytest.raises(SystemExit, match="0"):
        svir("--version")
    assert capsys.readouterr().out == f"svir {metadata.version('svir')}\n"


def test_models_can_be_listed_as_json(svir, mock):
    status, out, _ = svir("models", "--json", "--url", mock(models=["a", "b"]).url)
    assert (status, [model["id"] for model in json.loads(out)]) == (0, ["a", "b"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_models_and_check_speak_every_protocol(svir, mock, protocol):
    options = "--url", mock().url, "--protocol", protocol
    assert svir("models", *options) == (0, "mock\n", "")
    rows = json.loads(svir("check", "--json", *options)[1])
    assert [row["name"] for row in rows if row["ok"]] == ["text", "usage"]
    assert {row["error"] for row in rows} == {None, "invalid_output"}


def test_sampling_options_reach_the_request(svir, mock):
    server = mock()
    assert svir(*asking(server, "--temperature", "0", "--seed", "-7"))[0] == 0
    assert server.requests[0].json().items() >= {"temperature": 0, "seed": -7}.items()


@pytest.mark.parametrize(
    "options",
    [
        ["--temperature", "nan"],
        ["--temperature", "0,5"],
        ["--timeout", "0"],
        ["--timeout", "inf"],
        ["--retries", "-1"],
        ["--seed", "1.5"],
        ["--json", "--jsonl"],
        ["--system", os.fsdecode(b"caf\xe9")],
    ],
)
def test_invalid_options_exit_with_status_2(svir, options):
    with pytest.raises(SystemExit, match="2"):
        svir("ask", "Hi", *options)


def with_a_field_named_properties(schema):
    """GeoJSON has such a field."""
    return CLOSED_CITY | {"properties": {"properties": schema}, "required": ["properties"]}


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (CITY, False),
        (CLOSED_CITY, True),
        (with_a_field_named_properties(CITY), False),
        (with_a_field_named_properties(CLOSED_CITY), True),
    ],
)
def test_a_schema_file_is_sent_as_the_response_format(svir, mock, tmp_path, schema, strict):
    (path := tmp_path / "my city.JSON").write_text(json.dumps(schema), encoding="utf-8-sig")
    server = mock(Reply('{"city": "Oslo"}'), Reply("Oslo."))
    arguments = asking(server, "--schema", path)
    assert svir(*arguments, "--fail-incomplete")[:2] == (0, '{"city": "Oslo"}\n')
    sent = server.requests[0].json()["response_format"]["json_schema"]
    assert (sent["schema"], sent.get("strict", False)) == (schema, strict)
    for options, expected in ([], 0), (["--fail-incomplete"], 1):
        status, _, err = svir(*arguments, *options)
        assert status == expected and "not JSON" in err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{\n"type": "object",\n}', "line 3"),
        (b"[]", "a JSON object"),
        (b'{"maximum": NaN}', "not a JSON Schema"),
        (b"[" * 100_000, "not a JSON Schema"),
        (json.dumps({"name": "city", "schema": CITY}).encode(), "under its key 'schema'"),
        (json.dumps(CITY).encode("utf-16"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_an_invalid_schema_file_is_refused(svir, mock, tmp_path, content, said):
    (path := tmp_path / "schema.json").write_bytes(content)
    server = mock()
    status, _, err = svir(*asking(server, "--schema", path))
    assert (status, server.requests) == (2, []) and said in err and "schema.json" in err


def test_a_timeout_fails_the_command_and_names_its_flag(svir, mock):
    for reply in Reply(delay=600), Reply("word " * 9999, pace=0.02):
        status, _, err = svir(*asking(mock(reply), "--timeout", "0.2", "--retries", "99"))
        assert status == 1 and "svir: timeout" in err and "--timeout" in err


def test_a_request_is_retried_only_as_often_as_the_retries_flag_allows(svir, mock):
    busy = Reply(status=503, headers={"retry-after": "0"})
    assert svir(*asking(mock(busy, Reply("Fine."))))[0] == 1
    assert svir(*asking(mock(busy, busy, Reply("Fine.")), "--retries", "1"))[0] == 1
    assert svir(*asking(mock(busy, busy, Reply("Fine.")), "--retries", "2"))[:2] == (0, "Fine.\n")


def test_a_broken_answer_is_asked_again_only_while_none_of_it_is_printed(svir, mock):
    def ask(cut_after, *options):
        server = mock(Reply("a b c", cut_after=cut_after), Reply("Whole."))
        return svir(*asking(server, "--retries", "1", *options))[:2]

    assert ask(1) == (0, "Whole.\n")
    assert ask(2) == (1, "a\n")
    assert json.loads(ask(2, "--jsonl")[1])["text"] == "Whole."


def test_the_last_of_the_failed_tries_gives_its_text(svir, mock):
    server = mock(Reply("a b c", cut_after=2), Reply("d e f", cut_after=3))
    status, out, _ = svir(*asking(server, "--retries", "1", "--jsonl"))
    assert (status, json.loads(out)["text"]) == (1, "d e")


@pytest.mark.parametrize("command", [["ask", "Hi"], ["models"], ["check"]])
def test_the_api_key_is_sent_in_the_header_that_the_flag_names(svir, mock, monkeypatch, command):
    monkeypatch.setenv("KEY", "k")
    server = mock()
    svir(*command, "--url", server.url, "--api-key-env", "KEY", "--key-header", "Api-Key")
    headers = server.requests[-1].headers
    assert (headers["api-key"], headers.get("authorization")) == ("k", None)


def test_quiet_prints_only_the_answer_and_errors(svir, mock):
    server = mock(Reply("Yes.", reasoning="Hm."), Reply("Who?", status=401))
    assert svir(*asking(server, "--quiet")) == (0, "Yes.\n", "")
    assert "authentication" in svir(*asking(server, "--quiet"))[2]


@pytest.mark.parametrize("finish", ["length", "content_filter", "refusal"])
def test_an_incomplete_answer_fails_only_if_asked(svir, mock, finish):
    server = mock(Reply("Half", finish=finish))
    assert svir(*asking(server))[:2] == (0, "Half\n")
    status, out, err = svir(*asking(server, "--fail-incomplete", "--quiet"))
    assert (status, out) == (1, "Half\n") and finish in err


def test_jsonl_prints_one_line_for_each_answer(svir, mock):
    server = mock(
        Reply("One\ntwo\u2028", usage=Usage(9, 4, cached=2)),
        Reply("Half", finish="length"),
        Reply("a b c", cut_after=3),
        Reply("Who?", status=401),
    )
    runs = [svir(*asking(server, "--jsonl", "--fail-incomplete")) for _ in range(4)]
    assert [(status, len(out.splitlines())) for status, out, _ in runs] == [(0, 1), *[(1, 1)] * 3]
    whole, *failed = lines = [json.loads(out) for _, out, _ in runs]
    assert whole == {
        "text": "One\ntwo\u2028",
        "finish": "stop",
        "input_tokens": 9,
        "output_tokens": 4,
        "cached_tokens": 2,
        "reasoning_tokens": None,
        "error": None,
        "message": None,
    }
    assert [(line["text"], line["finish"], line["error"]) for line in failed] == [
        ("Half", "length", "invalid_output"),
        ("a b", None, "truncated_stream"),
        ("", None, "authentication"),
    ]
    assert "Who?" in failed[2]["message"]
    assert all(line.keys() == whole.keys() for line in lines)


@pytest.mark.parametrize(
    ("reply", "options", "flag"),
    [
        (Reply(status=429), [], "--retries"),
        (Reply(status=503), [], "--retries"),
        (Reply("Who?", status=401), [], "--api-key-env"),
        (Reply(status=404), [], "--model"),
        (Reply("maximum context length is 9 tokens", status=400), [], "--max-tokens"),
        (Reply(delay=600), ["--timeout", "0.05"], "--timeout"),
        (Reply(), ["--protocol", "messages", "--seed", "1"], "--seed"),
        (Reply(), ["--key-header", "no name"], "--key-header"),
        (Reply(), ["--api-key-env", "sk-1"], "--api-key-env"),
        (Reply(), ["--url", "http://me:secret@127.0.0.1"], "--api-key-env"),
    ],
)
def test_advice_names_flags_and_no_python(svir, mock, reply, options, flag):
    status, _, err = svir(*asking(mock(reply), *options))
    assert status == 1 and flag in err
    assert not re.search(r"\w_\w|[a-z]\.[a-z]|=|`", re.sub(r"^svir: \w+", "", err))


def test_advice_names_only_flags_that_the_command_has(svir, mock):
    err = svir("check", "--url", mock(Reply(status=429)).url)[2]
    assert "rate_limited" in err and "--retries" not in err and "Retry" not in err


@pytest.mark.parametrize("given", ["chat", "messages", "responses"])
@pytest.mark.parametrize("actual", ["chat", "messages", "responses"])
@pytest.mark.parametrize("share", [1, 0.7])
def test_decode_names_the_protocol_to_try(svir, tmp_path, given, actual, share):
    capture = BY_NAME[f"llama-{actual}-reasoning"].body
    (path := tmp_path / "capture").write_bytes(capture[: int(len(capture) * share)])
    status, _, err = svir("decode", path, "--protocol", given)
    assert status == (0 if given == actual and share == 1 else 1)
    assert re.findall(r"--protocol (\w+)", err) == ([] if given == actual else [actual])
    assert ("truncated_stream" in err) == (given == actual and share < 1)


def test_decode_reads_a_whole_answer(svir, tmp_path):
    answer = {
        "type": "message",
        "content": [{"type": "text", "text": "Hé"}],
        "stop_reason": "end_turn",
    }
    path = tmp_path / "answer.json"
    path.write_text(json.dumps(answer, indent=2), encoding="utf-8-sig", newline="\r\n")
    status, out, _ = svir("decode", path, "--protocol", "messages")
    assert status == 0 and out.startswith("Hé\n[finish: stop") and "whole_answer" in out
    assert "try --protocol messages" in svir("decode", path)[2]
    assert svir("decode", path, "--protocol", "messages", "--strict")[0] == 1


def test_standard_input_can_be_attached_as_a_file(svir, mock, stdin):
    server = mock()
    stdin("\ufeff+ é".encode())
    status, _, err = svir(*asking(server, "--attach", "-"))
    assert status == 0 and "unread" not in err
    assert '<file name="stdin">\n+ é\n</file>' in str(prompt_of(server)).replace("\\n", "\n")
    assert svir(*asking(server, "--attach", "-", prompt="-"))[0] == 2
    for content, said in (b"\x89PNG", "not UTF-8"), (b"", "empty"):
        stdin(content)
        status, _, err = svir(*asking(server, "--attach", "-"))
        assert status == 2 and said in err


def test_a_pipe_that_is_left_unread_is_mentioned_and_left_whole(svir, mock, stdin):
    server = mock()
    stdin(b"some text")
    status, _, err = svir(*asking(server))
    assert (status, prompt_of(server)) == (0, "Hi") and "--attach -" in err
    assert os.read(0, 99) == b"some text"
    assert "--attach -" not in svir(*asking(server))[2]


def test_a_non_blocking_standard_input_is_read_to_its_end(mock):
    server = mock()
    read, write = os.pipe()
    os.set_blocking(read, False)
    os.write(write, b"first half, ")
    with subprocess.Popen([*COMMAND, *asking(server, prompt="-")], stdin=read) as process:
        with open(read, "rb") as unread, open(write, "wb") as pipe:
            while select.select([unread], [], [], 0)[0] and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.1)
            pipe.write(b"second half")
        assert process.wait() == 0
    assert prompt_of(server) == "first half, second half"


@pytest.mark.parametrize("trouble", ["non-blocking", "Ctrl-Z"])
def test_a_full_pipe_loses_no_output(mock, trouble):
    text = "x" * 300_000
    read, write = os.pipe()
    os.set_blocking(write, trouble != "non-blocking")
    command = [*COMMAND, *asking(mock(Reply(text)))]
    env = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=write, env=env) as process, open(read, "rb", 0) as pipe:
        os.close(write)
        received = pipe.read(1)
        if trouble == "Ctrl-Z":
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            process.send_signal(signal.SIGCONT)
        received += pipe.readall()
    assert (process.returncode, received) == (0, f"{text}\n".encode())


def closed_pipe():
    read, write = os.pipe()
    os.close(read)
    return open(write, "w")


def test_the_answer_goes_on_when_nobody_reads_standard_error(svir, mock, monkeypatch):
    with closed_pipe() as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", pipe)
        assert svir(*asking(mock(Reply("Oslo", reasoning="Let me see."))))[:2] == (0, "Oslo\n")


def test_a_closed_pipe_hides_no_failure(svir, mock, monkeypatch):
    with closed_pipe() as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert svir(*asking(mock(Reply(status=401)), "--jsonl"))[0] == 1
        assert svir(*asking(mock(), "--fail-incomplete"))[0] == 1


@pytest.mark.parametrize(("ending", "status"), [("Ctrl-C", 130), ("timeout", 1)])
def test_a_reader_that_has_left_does_not_hide_how_the_answer_ended(mock, ending, status):
    server = mock(Reply("Half an answer", stall_after=2))
    command = [*COMMAND, *asking(server, "--timeout", "60" if ending == "Ctrl-C" else "2")]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # not inherited as ignored
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        process.stdout.read(4)
        process.stdout.close()
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
    assert process.returncode == status
