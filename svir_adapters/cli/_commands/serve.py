"""`svir serve`: the gateway, in front of one backend or of those in a config file."""

import os
import socket
from argparse import Namespace

from svir_core._endpoint import is_loopback

from .._arguments import UsageError, server_options_given
from .._serving.assembly import Plan, only_client
from .._serving.config import read_config
from .._serving.server import BACKLOG, serve
from .._serving.workers import supervise
from .._terminal import note, result


def run(arguments: Namespace) -> int:
    plan = _plan(arguments)
    if arguments.check:
        result(_summary(plan))
        return 0
    os.umask(0o077)  # the cache and the store hold the callers' prompts and answers
    if arguments.record:
        _make_private_folder(arguments.record)
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    address = arguments.host, arguments.port
    with socket.create_server(address, family=family, backlog=BACKLOG) as listener:
        _show_directions(plan, listener.getsockname()[1])
        return (supervise if arguments.workers > 1 else serve)(plan, listener)


def _plan(arguments: Namespace) -> Plan:
    """Check all that can be checked before anything listens."""
    if arguments.port > 65535:
        raise UsageError("--port must be at most 65535")
    if arguments.config is None:
        plan = Plan(arguments, None, _client_key(arguments))
    elif flags := server_options_given(arguments):
        raise UsageError(f"with --config, the file says that; leave out {', '.join(flags)}")
    else:
        plan = Plan(arguments, read_config(arguments.config), _client_key(arguments))
    has_named_keys = plan.config and plan.config.digests is not None
    if plan.client_key and has_named_keys:
        raise UsageError("the file has [keys]; leave out --client-key-env")
    if not (plan.client_key or has_named_keys or is_loopback(arguments.host)):
        how = "add a key from `svir key NAME`" if plan.config else "set --client-key-env NAME"
        raise UsageError(f"to listen beyond this machine, callers must need a key; {how}")
    if not plan.config:
        only_client(arguments)  # which checks its options, and opens nothing
    return plan


def _client_key(arguments: Namespace) -> str | None:
    if arguments.client_key_env is None:
        return None
    if not (key := os.environ.get(arguments.client_key_env, "").strip()):
        raise UsageError("the variable that --client-key-env names is not set; set it to a key")
    return key


def _make_private_folder(path: str) -> None:
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
    except OSError as failure:
        raise UsageError(f"--record cannot make the folder {path!r}: {failure.strerror}") from None


def _summary(plan: Plan) -> str:
    if not (config := plan.config):
        return "The options are valid."
    lines = ["The file is valid."]
    lines += [f"model {name}: {', '.join(route.targets)}" for name, route in config.models.items()]
    for name in config.digests or ():
        lines.append(f"key {name}: {', '.join(config.key_models.get(name, '*')) or 'no model'}")
    return "\n".join(lines)


def _show_directions(plan: Plan, port: int) -> None:
    arguments = plan.arguments
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    url = f"http://{host}:{port}"
    key = "YOUR_KEY" if plan.config and plan.config.digests else "none"
    if arguments.client_key_env:
        key = f"${arguments.client_key_env}"
    note(
        f"Serving on {url}. Point a client at it with one of:\n"
        f"  OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY={key}\n"
        f"  ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key}\n"
        f"  GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY={key}\n"
        f"  OLLAMA_HOST={url} OLLAMA_API_KEY={key}"
    )
    if arguments.model and not plan.config:  # it may come from the environment
        note(f"Whatever model a request names, it gets {arguments.model}.")
