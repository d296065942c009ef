"""A small coding agent: it reads the files and images in a folder, and answers questions on them.

Run it with: SVIR_URL=https://api.anthropic.com SVIR_MODEL=claude-sonnet-4-5 \\
    python agent.py session.json "Why does the build fail?"

SVIR_URL speaks Messages, with the key in ANTHROPIC_API_KEY. FALLBACK_URL and FALLBACK_MODEL name a
chat server that stands in while it is down. Without a prompt, the session goes on where it stopped.
"""

import argparse
import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from svir_adapters import Client
from svir_adapters.layers import Fallback, Layer, Retry, Timeout
from svir_adapters.typed import Tools
from svir_core import Completion, Error, Image, Request, Usage

SYSTEM = "You help a programmer with the project in one folder. Look before you answer."
MOST_TURNS = 20  # a model may never stop calling
MOST_CHARACTERS = 50_000
IMAGE_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}


def inside(root: Path, path: str) -> Path:
    """The model chooses the path, so it is not trusted."""
    found = (root / path).resolve()
    if not found.is_relative_to(root):
        raise PermissionError(f"{path} is outside the project")
    return found


def list_folder(root: Path, path: str = ".") -> list[str]:
    """List a folder of the project. The names of folders end in a slash."""
    entries = sorted(inside(root, path).iterdir())
    return [f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries]


def read_file(root: Path, path: str, start: int = 0) -> str:
    """Read a text file of the project, from the character at `start`."""
    text, end = inside(root, path).read_text(encoding="utf-8"), start + MOST_CHARACTERS
    return text[start:end] + (f"\n[There is more, from start={end}.]" if text[end:] else "")


def view_image(root: Path, path: str) -> Image:
    """Look at an image of the project, such as a screenshot."""
    found = inside(root, path)
    if found.suffix.lower() not in IMAGE_TYPES:
        raise ValueError(f"an image's name must end in one of {', '.join(IMAGE_TYPES)}")
    # Not from_path: the session is to keep what the model saw, even if the file changes.
    return Image.from_bytes(found.read_bytes(), media_type=IMAGE_TYPES[found.suffix.lower()])


@dataclass
class Session:
    """The conversation, and all the tokens that it has cost."""

    path: Path
    request: Request
    spent: Usage

    @classmethod
    def open(cls, path: Path, base: Request) -> "Session":
        if not path.exists():
            return cls(path, base, Usage(0, 0))
        saved = json.loads(path.read_text(encoding="utf-8"))
        messages = Request.from_dict(saved["request"]).messages
        return cls(path, base.replace(messages=messages), Usage(**saved["spent"]))

    def save(self) -> None:
        spent = {name: getattr(self.spent, name) for name in ("input", "output", "cached")}
        new = self.path.with_name(f"{self.path.name}.new")
        new.write_text(json.dumps({"request": self.request.to_dict(), "spent": spent}), "utf-8")
        new.replace(self.path)  # in one step, so that a kill leaves the old file or the new

    def count(self, usage: Usage | None) -> None:
        if usage:
            self.spent += usage


async def stream_answer(client: Client, session: Session) -> Completion:
    """Print the next answer as it comes, and add it to the session."""
    try:
        async with client.stream(session.request) as stream:
            try:
                async for text in stream.text():
                    print(text, end="", flush=True)
                answer = await stream.completion()
            except BaseException:  # an answer that is cut, by Ctrl-C too, is billed all the same
                session.count(stream.partial.usage)
                raise
        session.count(answer.usage)
        session.request = session.request.assistant(answer)
        return answer
    finally:
        session.save()
        spent = session.spent
        print()
        note(f"so far {spent.input} tokens in ({spent.cached or 0} cached), {spent.output} out")


async def run_pending_calls(tools: Tools, session: Session) -> None:
    if calls := session.request.pending_calls:
        for call in calls:
            note(f"{call.name} {call.arguments}")
        session.request = session.request.tool_results(await tools.run(calls))
        session.save()


async def converse(client: Client, tools: Tools, session: Session, prompt: str | None) -> None:
    await run_pending_calls(tools, session)  # if the last run stopped before their results
    if prompt:
        session.request = session.request.user(prompt)
    elif not session.request.messages or session.request.messages[-1].role == "assistant":
        raise SystemExit("Nothing is left to answer: give a prompt.")
    for _ in range(MOST_TURNS):
        answer = await stream_answer(client, session)
        if answer.finish == "stop":
            return
        if answer.finish != "tool_calls":
            raise SystemExit(f"The answer is not whole: it finished with {answer.finish}.")
        await run_pending_calls(tools, session)
    raise SystemExit(f"No answer in {MOST_TURNS} turns. To go on, run this without a prompt.")


async def main(session_path: Path, prompt: str | None, root: Path) -> None:
    functions = (partial(function, root) for function in (list_folder, read_file, view_image))
    tools = Tools(*functions, on_error="result")
    base = Request(
        os.environ["SVIR_MODEL"],
        system=SYSTEM,
        tools=tools,
        max_tokens=16_000,  # thinking counts against it
        reasoning_effort="medium",
        prompt_cache=True,
    )
    deadlines = [Timeout.first_token(120), Timeout.stall(60)]
    layers: list[Layer] = [Retry.transient(2), *deadlines]
    async with AsyncExitStack() as stack:
        if url := os.environ.get("FALLBACK_URL"):
            spare = await stack.enter_async_context(Client.openai(url, layers=deadlines))
            layers.insert(0, Fallback(spare, os.environ["FALLBACK_MODEL"]))
        key = os.environ.get("ANTHROPIC_API_KEY")
        async with Client.anthropic(os.environ["SVIR_URL"], api_key=key, layers=layers) as client:
            await converse(client, tools, Session.open(session_path, base), prompt)


def note(text: str) -> None:
    print(f"[{text}]", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("session", type=Path, help="a JSON file, which is made if it is missing")
    parser.add_argument("prompt", nargs="?", help="what to ask")
    parser.add_argument("--folder", type=Path, default=".", help="the project (default: here)")
    arguments = parser.parse_args()
    needed = ["SVIR_URL", "SVIR_MODEL"]
    if os.environ.get("FALLBACK_URL"):
        needed.append("FALLBACK_MODEL")
    if missing := [name for name in needed if not os.environ.get(name)]:
        sys.exit(f"Set {' and '.join(missing)}; see --help.")
    try:
        asyncio.run(main(arguments.session, arguments.prompt, arguments.folder.resolve()))
    except Error as error:
        said = f"\nserver_message: {error.server_message!r}" if error.server_message else ""
        sys.exit(f"{error}{said}\nTo go on, run this again without the prompt.")
    except KeyboardInterrupt:
        sys.exit(130)
