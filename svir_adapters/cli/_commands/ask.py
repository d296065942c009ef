"""`svir ask` sends one prompt and prints the answer."""

from argparse import Namespace
from contextlib import suppress

from svir_core import Completion, Error, Partial, Request
from svir_core._protocol import protocol_named

from ... import SyncClient
from ..._options import Options
from ...layers import Layer, Retry, Timeout
from .._advice import describe
from .._arguments import DEFAULT_MAX_TOKENS, UsageError
from .._connect import choose_model, connect
from .._inputs import read_attachment, read_schema, read_text
from .._pipes import has_unread_input
from .._terminal import note, result_json, show, show_sources, summary


def run(arguments: Namespace) -> int:
    answer = None
    try:
        answer = _ask(arguments)
        _check_whole(answer, arguments)
    except Error as error:
        if arguments.jsonl:
            with suppress(BrokenPipeError):  # a closed pipe must not hide the error
                _print_line(answer or error.partial or Partial(), arguments, error)
        raise
    if arguments.jsonl:
        _print_line(answer, arguments)
    return 0


def _ask(arguments: Namespace) -> Completion:
    request = _read_request(arguments)
    with connect(SyncClient, arguments, **_client_options(arguments)) as client:
        request = request.replace(model=choose_model(arguments, client))
        if arguments.json or arguments.jsonl:
            answer = client.complete(request)
        else:
            with client.stream(request) as stream:
                answer = show(stream, with_reasoning=not arguments.quiet)
            if not arguments.schema:  # then the output must be JSON alone
                show_sources(answer)
    if arguments.json:
        result_json(answer.to_dict())
    if not arguments.quiet:
        note(summary(answer, with_speed=True))
    return answer


def _read_request(arguments: Namespace) -> Request:
    """Read all the input, so that a mistake in it shows before the server is asked anything."""
    readers = [arguments.prompt, *arguments.attach, arguments.schema].count("-")
    if readers > 1:
        raise UsageError("standard input can be read only once, so give - only once")
    prompt = read_text("-") if arguments.prompt == "-" else arguments.prompt
    attachments = [read_attachment(name) for name in arguments.attach]
    if not prompt.strip() and not attachments:
        raise UsageError("the prompt is empty")
    needs_limit = protocol_named(arguments.protocol).api.needs_max_tokens
    request = Request(
        "not chosen yet",
        system=arguments.system,
        max_tokens=arguments.max_tokens or (DEFAULT_MAX_TOKENS if needs_limit else None),
        temperature=arguments.temperature,
        seed=arguments.seed,
        reasoning_effort=arguments.effort,
        web_search=arguments.search,
        response_format=None if arguments.schema is None else read_schema(arguments.schema),
    )
    if not readers and not arguments.quiet and has_unread_input():
        note("svir: standard input is left unread; add `--attach -` to send it with the prompt")
    return request.user(prompt, *attachments)


def _client_options(arguments: Namespace) -> Options:
    layers: list[Layer] = []
    options: Options = {"layers": layers}
    if arguments.timeout:
        layers.append(Timeout.total(arguments.timeout))
        options["idle_timeout"] = arguments.timeout  # listing the models bypasses the layers
    if arguments.retries:
        layers.append(Retry.transient(arguments.retries))
    return options


def _check_whole(answer: Completion, arguments: Namespace) -> None:
    if answer.finish not in ("stop", "tool_calls"):
        problem = f"the answer is incomplete: it finished with {answer.finish}"
        if answer.finish == "length":
            problem += "; allow more with --max-tokens"
    elif arguments.schema and not _is_json(answer):
        problem = "the answer is not JSON, so the server does not follow --schema"
    else:
        return
    if arguments.fail_incomplete:
        raise Error("invalid_output", problem)
    if arguments.schema and not arguments.quiet:
        note(f"svir: {problem}")


def _is_json(answer: Completion) -> bool:
    try:
        answer.json()
    except Error:
        return False
    return True


def _print_line(
    answer: Completion | Partial, arguments: Namespace, error: Error | None = None
) -> None:
    """Every line has the same keys, so that many lines make a table."""
    usage = answer.usage
    line = {
        "text": answer.text,
        "finish": answer.finish if isinstance(answer, Completion) else None,
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "cached_tokens": usage and usage.cached,
        "reasoning_tokens": usage and usage.reasoning,
        "error": error and error.kind,
        "message": error and describe(error, arguments),
    }
    result_json(line, indent=None)
