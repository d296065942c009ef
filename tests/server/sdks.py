"""A conversation through each official SDK, which keeps only what its own types have."""

import json
import ssl
from contextlib import contextmanager

import anthropic
import httpx
import ollama
import openai
from google import genai
from google.genai import errors, types

from ..recordings import PROTOCOLS

NAME, DESCRIPTION = "weather", "Get the weather in a city."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
ERRORS = (
    openai.APIError,
    anthropic.APIError,
    errors.APIError,
    ollama.ResponseError,
    httpx.HTTPError,
    RuntimeError,
)
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # to load the certificates would take most time


class Conversation:
    """`ask` returns the text and the calls, as pairs of name and arguments."""

    def __init__(self, sdk, prompt, with_tool):
        self.sdk, self.with_tool = sdk, with_tool
        self.history = [{"role": "user", "content": prompt}]

    @staticmethod
    def connect(url, key):
        http = openai.DefaultHttpxClient(verify=TLS, trust_env=False)
        return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, http_client=http)

    def models(self):
        return [model.id for model in self.sdk.models.list()]


class Chat(Conversation):
    def ask(self, stream):
        function = {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
        options = {"model": "m", "messages": self.history, "temperature": 0}
        options |= {"tools": [{"type": "function", "function": function}]} if self.with_tool else {}
        if stream:
            with self.sdk.chat.completions.stream(**options) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = self.sdk.chat.completions.create(**options).choices[0].message
        self.calls = message.tool_calls or []
        known = {"id": True, "type": True, "function": {"name", "arguments"}}
        calls = [call.model_dump(include=known) for call in self.calls]
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": calls})
        pairs = [(c.function.name, json.loads(c.function.arguments)) for c in self.calls]
        return message.content or "", pairs

    def give_results(self, text):
        self.history += [
            {"role": "tool", "tool_call_id": c.id, "content": text} for c in self.calls
        ]


class Responses(Conversation):
    def ask(self, stream):
        tool = {"type": "function", "name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
        options = {"model": "m", "input": self.history, "store": False, "temperature": 0}
        options |= {"tools": [tool | {"strict": False}]} if self.with_tool else {}
        if stream:
            with self.sdk.responses.stream(**options) as events:
                response = events.get_final_response()
        else:
            response = self.sdk.responses.create(**options)
        self.history += response.output
        self.calls = [item for item in response.output if item.type == "function_call"]
        return response.output_text, [(c.name, json.loads(c.arguments)) for c in self.calls]

    def give_results(self, text):
        result = {"type": "function_call_output", "output": text}
        self.history += [result | {"call_id": call.call_id} for call in self.calls]


class Messages(Conversation):
    @staticmethod
    def connect(url, key):
        http = anthropic.DefaultHttpxClient(verify=TLS, trust_env=False)
        return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0, http_client=http)

    def ask(self, stream):
        tool = {"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}
        options = {"model": "m", "messages": self.history, "max_tokens": 3001}
        options["extra_body"] = {"temperature": 0}
        options |= {"tools": [tool]} if self.with_tool else {}
        if stream:
            with self.sdk.messages.stream(**options) as events:
                content = events.get_final_message().content
        else:
            content = self.sdk.messages.create(**options).content
        self.history.append({"role": "assistant", "content": content})
        self.calls = [block for block in content if block.type == "tool_use"]
        text = "".join(block.text for block in content if block.type == "text")
        return text, [(call.name, call.input) for call in self.calls]

    def give_results(self, text):
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": text} for c in self.calls
        ]
        self.history.append({"role": "user", "content": results})


class Gemini(Conversation):
    def __init__(self, sdk, prompt, with_tool):
        super().__init__(sdk, prompt, with_tool)
        self.history = [types.UserContent(prompt)]

    @staticmethod
    def connect(url, key):
        arguments = {"verify": TLS, "trust_env": False}
        options = types.HttpOptions(
            base_url=url, client_args=arguments, async_client_args=arguments | {"ssl": TLS}
        )
        return genai.Client(api_key=key, http_options=options)

    def ask(self, stream):
        function = {"name": NAME, "description": DESCRIPTION, "parameters_json_schema": SCHEMA}
        config = {"tools": [{"function_declarations": [function]}]} if self.with_tool else {}
        options = {"model": "m", "contents": self.history, "config": config | {"temperature": 0}}
        if stream:
            chunks = list(self.sdk.models.generate_content_stream(**options))
        else:
            chunks = [self.sdk.models.generate_content(**options)]
        contents = [c.content for chunk in chunks for c in chunk.candidates or () if c.content]
        parts = [part for content in contents for part in content.parts or ()]
        self.history.append(types.Content(role="model", parts=parts))
        self.calls = [part.function_call for part in parts if part.function_call]
        text = "".join(part.text or "" for part in parts if not part.thought)
        return text, [(call.name, call.args or {}) for call in self.calls]

    def give_results(self, text):
        results = [
            types.Part.from_function_response(name=call.name, response={"output": text})
            for call in self.calls
        ]
        self.history.append(types.Content(role="user", parts=results))

    def models(self):
        return [model.name.removeprefix("models/") for model in self.sdk.models.list()]


class Ollama(Conversation):
    @staticmethod
    def connect(url, key):
        headers = {"authorization": f"Bearer {key}"}
        return ollama.Client(url, headers=headers, verify=TLS, trust_env=False)

    def ask(self, stream):
        function = {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
        tools = [{"type": "function", "function": function}] if self.with_tool else None
        answer = self.sdk.chat(
            "m", self.history, tools=tools, stream=stream, options={"temperature": 0}
        )
        pieces = [chunk.message for chunk in (answer if stream else [answer])]
        self.calls = [call for piece in pieces for call in piece.tool_calls or ()]
        text = "".join(piece.content or "" for piece in pieces)
        thinking = "".join(piece.thinking or "" for piece in pieces)
        self.history.append(
            ollama.Message(role="assistant", content=text, thinking=thinking, tool_calls=self.calls)
        )
        return text, [(call.function.name, call.function.arguments) for call in self.calls]

    def give_results(self, text):
        names = [call.function.name for call in self.calls]
        self.history += [{"role": "tool", "tool_name": name, "content": text} for name in names]

    def models(self):
        return [model.model for model in self.sdk.list().models]


_ALL = {
    "chat": Chat,
    "messages": Messages,
    "responses": Responses,
    "gemini": Gemini,
    "ollama": Ollama,
}
SDKS = {name: _ALL[name] for name in PROTOCOLS}


@contextmanager
def conversation(protocol, url, *, prompt="Hi", key="k", with_tool=True):
    with SDKS[protocol].connect(url, key) as sdk:
        yield SDKS[protocol](sdk, prompt, with_tool)
