"""Seeded conversations in each protocol's own JSON, spelled as agents spell them.

Every text is a marker of the form `<<12>>` that occurs once, so a test can follow it.
"""

import itertools
import random

from ..server.forwarding import HISTORY

PNG = "iVBORw0KGgoAAAANSUhEUg=="
MARK = {"cache_control": {"type": "ephemeral"}}


class Conversation:
    """A request that grows. `body()` gives the next one, with a cache mark on its last block."""

    def __init__(self, protocol, seed):
        self.protocol, self.random, self._count = protocol, random.Random(seed), itertools.count()
        self.is_snake = self.random.random() < 0.5
        self.fields = getattr(self, f"_{protocol}_fields")()
        self.history = [*self.fields.pop(HISTORY[protocol], []), self._user()]

    def grow(self):
        """Add an answer, and then the results of its tool calls or a user's message."""
        ids = [f"call_{next(self._count)}" for _ in range(self.random.choice([0, 1, 1, 3]))]
        self.history += getattr(self, f"_{self.protocol}_turn")(ids)
        if not ids or self._chance():
            self.history.append(self._user())
        return self

    def body(self, *, with_mark=False):
        history = [*self.history]
        if with_mark and isinstance(blocks := history[-1].get("content"), list):
            mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            mark = MARK if self.protocol == "messages" or self._chance() else mark
            history[-1] = history[-1] | {"content": [*blocks[:-1], blocks[-1] | mark]}
        return self.fields | {HISTORY[self.protocol]: history}

    def _text(self):
        return f"<<{next(self._count)}>>"

    def _chance(self):
        return self.random.random() < 0.5

    def _either(self, *options):
        return self.random.choice(options)

    def _key(self, snake):
        first, *others = snake.split("_")
        return snake if self.is_snake else first + "".join(map(str.title, others))

    def _schema(self):
        return {"type": "object", "properties": {"file_id": {"description": self._text()}}}

    def _function(self, name, key="parameters"):
        return {"name": name, "description": self._text(), key: self._schema()}

    def _user(self):
        url, kind = f"data:image/png;base64,{PNG}", "text"
        if self.protocol == "gemini":
            image = {self._key("inline_data"): {self._key("mime_type"): "image/png", "data": PNG}}
            parts = [{"text": self._text()}, *self._either([], [image], [{"text": self._text()}])]
            return {"role": "user", "parts": parts}
        if self.protocol == "ollama":
            return {"role": "user", "content": self._text()} | self._either({}, {"images": [PNG]})
        if self.protocol == "chat":
            image = {"type": "image_url", "image_url": {"url": url}}
        elif self.protocol == "responses":
            image, kind = {"type": "input_image", "image_url": url}, "input_text"
        else:
            source = {"type": "base64", "media_type": "image/png", "data": PNG}
            image = {"type": "image", "source": source}
        first, second = ({"type": kind, "text": self._text()} for _ in range(2))
        content = self._either(self._text(), [first], [first, second], [image, first])
        return {"role": "user", "content": content}

    def _chat_fields(self):
        schema = {"name": "s", "schema": self._schema(), "strict": False}
        return {
            "model": "m",
            "messages": [{"role": self._either("system", "developer"), "content": self._text()}],
            "tools": [
                {"type": "function", "function": self._function(name) | {"strict": False}}
                for name in "fg"
            ],
            self._either("max_tokens", "max_completion_tokens"): 7001,
            "temperature": 0.7002,
            "stop": self._either(self._text(), [self._text()]),
            "response_format": {"type": "json_schema", "json_schema": schema},
            "reasoning_effort": "high",
            "user": self._text(),
        }

    def _chat_turn(self, ids):
        answer = {"role": "assistant", "content": self._text(), "reasoning_content": self._text()}
        function = {"name": "f", "arguments": "{ }"}
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        results = [{"role": "tool", "tool_call_id": id, "content": self._text()} for id in ids]
        return [answer | ({"tool_calls": calls} if calls else {}), *results]

    def _messages_fields(self):
        blocks = [{"type": "text", "text": self._text()} for _ in range(2)]
        format = {"type": "json_schema", "schema": self._schema()}
        return {
            "model": "m",
            "system": self._either(self._text(), blocks, [blocks[0], blocks[1] | MARK]),
            "tools": [self._function(name, "input_schema") | {"type": "custom"} for name in "fg"],
            "max_tokens": 7001,
            "temperature": 0.7002,
            "stop_sequences": [self._text()],
            **self._either({"output_format": format}, {"output_config": {"format": format}}),
            "thinking": {"type": "enabled", "budget_tokens": 5003},
            "metadata": {"user_id": self._text()},
        }

    def _messages_turn(self, ids):
        thinking = {"type": "thinking", "thinking": self._text(), "signature": "c2ln"}
        calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids]
        said = [thinking, {"type": "text", "text": self._text()}, *calls]
        results = [
            {"type": "tool_result", "tool_use_id": id, "content": self._user()["content"]}
            for id in ids
        ]
        turn = [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
        return turn if ids else turn[:1]

    def _responses_fields(self):
        f, g = (self._function(name) | {"type": "function"} for name in "fg")
        added = {"type": "additional_tools", "role": "developer", "tools": [g]}
        format = {"type": "json_schema", "name": "s", "schema": self._schema()}
        return {
            "model": "m",
            "instructions": self._text(),
            **self._either({"tools": [f, g]}, {"tools": [f], "input": [added]}),
            "max_output_tokens": 7001,
            "temperature": 0.7002,
            "text": {"format": format, "verbosity": "low"},
            "reasoning": {"effort": "high"},
            "user": self._text(),
        }

    def _responses_turn(self, ids):
        text = {"type": "output_text", "text": self._text(), "annotations": []}
        summary = [{"type": "summary_text", "text": self._text()}]
        call = {"type": "function_call", "name": "f", "arguments": "{ }"}
        return [
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"},
            {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]},
            *(call | {"call_id": id} for id in ids),
            *(
                {"type": "function_call_output", "call_id": id, "output": self._user()["content"]}
                for id in ids
            ),
        ]

    def _ollama_fields(self):
        return {
            "model": "m",
            "messages": [{"role": "system", "content": self._text()}],
            "tools": [{"type": "function", "function": self._function(name)} for name in "fg"],
            "options": {"num_predict": 7001, "temperature": 0.7002, "stop": [self._text()]},
            "format": self._schema(),
            "think": "high",
            "keep_alive": self._text(),
        }

    def _ollama_turn(self, ids):
        answer = {"role": "assistant", "content": self._text(), "thinking": self._text()}
        calls = [{"function": {"name": "f", "arguments": {}}} for _ in ids]
        results = [{"role": "tool", "tool_name": "f", "content": self._text()} for _ in ids]
        return [answer | ({"tool_calls": calls} if calls else {}), *results]

    def _gemini_fields(self):
        key = self._key
        schema_key = self._either("parameters", key("parameters_json_schema"))
        return {
            key("system_instruction"): {"role": "user", "parts": [{"text": self._text()}]},
            "tools": [
                {key("function_declarations"): [self._function(n, schema_key)]} for n in "fg"
            ],
            key("generation_config"): {
                key("max_output_tokens"): self._either(7001, "7001", 7001.0),
                "temperature": 0.7002,
                key("stop_sequences"): [self._text()],
                key("response_mime_type"): "application/json",
                key(self._either("response_schema", "response_json_schema")): self._schema(),
                key("thinking_config"): {key("thinking_budget"): 5003},
            },
            key("model_armor_config"): {"promptTemplateName": self._text()},
        }

    def _gemini_turn(self, ids):
        key = self._key
        call = {key("function_call"): {"name": "f", "args": {}}, key("thought_signature"): "c2ln"}
        said = [{"text": self._text(), "thought": True}, {"text": self._text()}, *[call] * len(ids)]
        results = [
            {key("function_response"): {"name": "f", "response": {"output": self._text()}}}
            for _ in ids
        ]
        turn = [{"role": "model", "parts": said}, {"role": "user", "parts": results}]
        return turn if ids else turn[:1]
