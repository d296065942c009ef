"""`svir ask`"""

from argparse import Namespace
from pathlib import Path

from svir_core import Document, Error, Image, Request, TextFile
from svir_core._internal import IMAGE_TYPES

from ._arguments import UsageError
from ._server import choose_model, connect
from ._terminal import note, show, summary

_LIMIT_ON_MESSAGES = 4096


def run(arguments: Namespace) -> int:
    prompt = _standard_input() if arguments.prompt == "-" else arguments.prompt
    attachments = [_attachment(Path(name)) for name in arguments.attach]
    if not prompt.strip() and not attachments:
        raise UsageError("the prompt is empty")
    limit = _LIMIT_ON_MESSAGES if arguments.protocol == "messages" else None
    with connect(arguments) as client:
        request = Request(
            choose_model(arguments, client),
            system=arguments.system,
            max_tokens=arguments.max_tokens or limit,
        )
        with client.stream(request.user(prompt, *attachments)) as stream:
            completion = show(stream, as_json=arguments.json)
    note(summary(completion, with_speed=True))
    return 0


def _standard_input() -> str:
    try:
        with open(0, "rb", closefd=False) as file:
            return _text(file.read())
    except ValueError:
        raise UsageError("standard input is not UTF-8 text") from None


def _text(data: bytes) -> str:
    if b"\0" in data:
        raise ValueError("UTF-16 and binary data can pass for UTF-8")
    return data.decode("utf-8-sig")


def _attachment(path: Path) -> Image | Document | TextFile:
    if path.suffix.lower() in IMAGE_TYPES:
        return Image.from_path(path)
    if path.suffix.lower() == ".pdf":
        return Document.from_path(path)
    try:
        return TextFile.from_bytes(_text(path.read_bytes()).encode(), name=path.name)
    except ValueError:
        problem = "is not UTF-8 text, an image or a PDF; save it as one of those"
    except OSError as failure:
        problem = f"cannot be read ({failure.strerror}); check the path"
    raise Error("attachment", f"the file {str(path)!r} {problem}")
