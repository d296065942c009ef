import json
import os
import signal
import subprocess
import sys

import anyio
import pytest

from svir_adapters.testing import Reply
from svir_core import Completion, ToolCall, Usage

from ..recordings import BY_NAME, PROTOCOLS
from ..sockets import eventually
from ..wire import candidate, gemini

COMMAND = [sys.executable, "-m", "svir_adapters.cli"]
CAPTURE = BY_NAME["llama-chat-reasoning"].body


def test_demo_replays_a_recorded_answer(svir):
    status, out, err = svir("demo")
    assert status == 0 and "replay" in err and "Hm, it rains." in err
    assert out.splitlines()[:2] == ["Yes, wet.", 'get_weather({"city": "Paris"})']


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ask_prints_text_to_stdout_and_reasoning_and_usage_to_stderr(
    svir, mock, monkeypatch, protocol
):
    server = mock(Reply("Hello there.", reasoning="Hm.", usage=Usage(9, 4)))
    monkeypatch.setenv("SVIR_URL", server.url)
    monkeypatch.setenv("KEY", "k")
    status, out, err = svir(
        "ask", "Hi", "--protocol", protocol, "--system", "S", "--api-key-env", "KEY"
    )
    assert (status, out) == (0, "Hello there.\n")
    assert err.startswith("Hm.\n") and "9 in, 4 out" in err
    sent = server.requests[-1]
    assert ("/mock:" in sent.path or sent.json()["model"] == "mock") and b'"S"' in sent.body
    status, out, _ = svir("ask", "Hi", "--protocol", protocol, "--json", "--model", "m")
    assert Completion.from_dict(json.loads(out)).text == "Hello there."


def test_ask_sends_attached_files(svir, mock, tmp_path):
    files = {"my notes.TXT": b"\xef\xbb\xbfone\r\ntwo", "A PHOTO.PNG": b"png", "b.Pdf": b"pdf"}
    options = []
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        options += ["--attach", tmp_path / name]
    server = mock()
    assert svir("ask", "Hi", "--url", server.url, "--model", "m", *options)[0] == 0
    _, notes, image, pdf = server.requests[0].json()["messages"][0]["content"]
    assert notes["text"] == '<file name="my notes.TXT">\none\r\ntwo\n</file>'
    assert (image["type"], pdf["type"]) == ("image_url", "file")

    (tmp_path / "wide.txt").write_text("é", encoding="utf-16")
    (tmp_path / "bare.txt").write_text("a", encoding="utf-16-le")
    for name in "wide.txt", "bare.txt", "missing.txt", "missing.png":
        status, _, err = svir("ask", "Hi", "--url", server.url, "--attach", tmp_path / name)
        assert status == 1 and "attachment" in err and name in err


def test_failures_and_wrong_usage_are_reported(svir, mock):
    server = mock(
        Reply("Wrong \x1b[2Jkey", status=401), Reply("a b", cut_after=2), models=["a", "b"]
    )
    status, _, err = svir("ask", "Hi", "--url", server.url, "--model", "a")
    assert status == 1 and "authentication" in err and "Wrong \\x1b[2Jkey" in err
    assert svir("ask", "Hi", "--url", server.url, "--model", "a")[:2] == (1, "a\n")
    status, _, err = svir("ask", "Hi", "--url", server.url)
    assert status == 2 and err.endswith("\n  a\n  b\n")
    assert svir("ask", "Hi")[0] == svir("ask", " ", "--url", server.url)[0] == 2
    with pytest.raises(SystemExit, match="2"):
        svir("ask", "Hi", "--max-tokens", "0")


def test_control_characters_never_reach_the_terminal(svir, mock):
    evil = "\x1b]0;x\x07\x9b\x7f\r"
    server = mock(
        Reply(evil, reasoning=evil, calls=[ToolCall("c", evil, "{}")]), models=[evil + "\n"]
    )
    for arguments in ["ask", "Hi"], ["ask", "Hi", "--json"], ["models"]:
        status, out, err = svir(*arguments, "--url", server.url)
        assert status == 0 and out and (out + err).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "saved", [CAPTURE, b"\xef\xbb\xbf\r\n\r\n" + CAPTURE.replace(b"\n", b"\r\n"), CAPTURE.strip()]
)
def test_decode_prints_a_saved_stream(svir, tmp_path, saved):
    (path := tmp_path / "my capture.SSE").write_bytes(saved)
    status, out, err = svir("decode", path)
    assert (status, err) == (0, "Hm, it rains.\n")
    assert out.startswith("Yes, wet.\n[finish: stop; tokens: 13 in, 22 out")


def test_decode_reports_a_stream_that_it_cannot_read(svir, tmp_path):
    (path := tmp_path / "capture").write_bytes(CAPTURE.decode().encode("utf-16"))
    status, _, err = svir("decode", path)
    assert status == 1 and "server-sent events in UTF-8" in err
    path.write_bytes(BY_NAME["together-finish-eos"].body)
    assert "finish_synonym" in svir("decode", path)[1]
    assert svir("decode", path, "--strict")[0] == 1
    assert svir("decode", tmp_path / "missing")[0] == 2


def obedient(request):
    body = request.json()
    if body["model"] != "mock":
        return Reply("No such model", status=404)
    if "tools" in body:
        return Reply(calls=[ToolCall("c", "get_weather", '{"city": "Paris"}')])
    return Reply('{"city": "Paris"}', finish="length" if body["max_tokens"] < 99 else "stop")


def test_check_reports_which_probes_a_server_passes(svir, mock):
    status, out, _ = svir("check", "--url", mock(obedient).url)
    assert (status, out.count(" ok "), out.count("first token")) == (0, 6, 5)
    status, out, _ = svir("check", "--url", mock().url, "--json")
    failed = [(row["name"], row["error"]) for row in json.loads(out) if not row["ok"]]
    assert status == 1
    assert failed == [
        ("length", None),
        ("tool call", "invalid_output"),
        ("schema", "invalid_output"),
        ("unknown model", None),
    ]


def test_the_prompt_can_come_from_standard_input(mock):
    server = mock()
    ask = [*COMMAND, "ask", "-", "--url", server.url, "--model", "m"]
    subprocess.run(ask, input="\ufeffé".encode(), check=True, capture_output=True)
    assert server.requests[0].json()["messages"] == [{"role": "user", "content": "é"}]
    done = subprocess.run([*COMMAND, "decode", "-", "--json"], input=CAPTURE, capture_output=True)
    assert Completion.from_dict(json.loads(done.stdout)).text == "Yes, wet."


@pytest.mark.parametrize(
    ("line", "status"),
    [("ask Hi >/dev/full", 1), ("ask Hi >&-", 0), ("ask - <&-", 1), ("check | true", 1)],
)
def test_unusual_standard_streams_cause_no_traceback(mock, line, status):
    command = ["bash", "-o", "pipefail", "-c", f'"$@" {line}', "bash", *COMMAND]
    env = os.environ | {"SVIR_URL": mock(obedient).url if "check" in line else mock().url}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr


@pytest.mark.parametrize(("ending", "status"), [("Ctrl-C", 130), ("closed pipe", 0)])
def test_an_interrupted_command_exits_without_an_error_message(mock, ending, status):
    server = mock(Reply("word " * 9999, pace=0.01))
    ask = [*COMMAND, "ask", "Hi", "--url", server.url, "--model", "m"]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # not inherited as ignored
    with subprocess.Popen(ask, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        assert process.stdout.read(4) == b"word"
        os.kill(process.pid, signal.SIGINT) if ending == "Ctrl-C" else process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)
    anyio.run(eventually, lambda: not server.in_flight)


def test_check_lets_a_model_choose_if_it_refuses_a_forced_call(svir, mock):
    def unforceable(request):
        body = request.json()
        if "tool_choice" in body:
            return Reply("tool_choice is not supported for this model", status=400)
        return Reply(calls=[ToolCall("c", "get_weather", '{"city": "Paris"}')])

    rows = json.loads(svir("check", "--url", mock(unforceable).url, "--json")[1])
    assert next(row["ok"] for row in rows if row["name"] == "tool call")


def test_ask_searches_with_an_effort_and_lists_the_sources(svir, mock):
    grounding = {"groundingChunks": [{"web": {"uri": "https://a.test", "title": "A\x1b"}}]}
    server = mock(Reply(body=gemini(candidate("Nine."), groundingMetadata=grounding)))
    options = "--url", server.url, "--protocol", "gemini", "--model", "m"
    status, out, _ = svir("ask", "When?", "--search", "--effort", "low", *options)
    assert (status, out) == (0, "Nine.\n[1] A\\x1b https://a.test\n")
    assert b"googleSearch" in server.requests[0].body and b"thinking" in server.requests[0].body


def test_ask_attaches_any_file_that_the_protocol_carries(svir, mock, tmp_path):
    (recording := tmp_path / "recording").write_bytes(b"RIFF\0\0\0\0WAVEfmt \xff")
    options = "--url", (server := mock()).url, "--model", "m", "--attach", recording
    assert svir("ask", "Hi", *options)[0] == 0 and b"input_audio" in server.requests[0].body
    status, _, err = svir("ask", "Hi", *options, "--protocol", "messages")
    assert status == 1 and "audio/wav" in err
