"""Requests such as agents send, with much that svir has no field for."""

PNG = "iVBORw0KGgo="
PICTURE = f"data:image/png;base64,{PNG}"
PDF = "data:application/pdf;base64,JVBERg=="
MARK = {"cache_control": {"type": "ephemeral"}}
PATH = {"type": "object", "properties": {"file_id": {"type": "string"}}}

CHAT = {
    "model": "m",
    "stream": True,
    "stream_options": {"include_usage": True, "include_obfuscation": False},
    "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "system", "content": [{"type": "text", "text": "Be kind.", **MARK}]},
        {
            "role": "user",
            "name": "ann",
            "content": [
                {"type": "text", "text": "Look."},
                {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
            ],
        },
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "Hm.",
            "reasoning_details": [{"type": "reasoning.encrypted", "data": "c2VjcmV0"}],
            "tool_calls": [
                {
                    "id": "call:1",
                    "type": "function",
                    "function": {"name": "read", "arguments": "{}"},
                    "extra_content": {"google": {"thought_signature": "c2VjcmV0"}},
                }
            ],
        },
        {"role": "tool", "tool_call_id": "call:1", "content": "Done."},
        {"role": "system", "content": "Late."},
    ],
    "tools": [
        {"type": "function", "function": {"name": "read", "parameters": PATH, "new": 1}, **MARK},
        {"type": "web_search"},
    ],
    "tool_choice": {"type": "function", "function": {"name": "read"}},
    "response_format": {"type": "json_object"},
    "reasoning_effort": "minimal",
    "max_tokens": 50,
    "stop": ["END"],
    "seed": 7,
    "logprobs": True,
    "metadata": {"a": "b"},
    "top_k": 5,
}

MESSAGES = {
    "model": "m",
    "stream": True,
    "max_tokens": 50,
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cch=1234"},
        {"type": "text", "text": "Be brief.", **MARK},
        {"type": "text", "text": "Be kind."},
    ],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look.", **MARK},
                {
                    "type": "document",
                    "source": {"type": "text", "media_type": "text/plain", "data": "Notes."},
                    "citations": {"enabled": True},
                },
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "c2VjcmV0"},
                {"type": "redacted_thinking", "data": "c2VjcmV0"},
                {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
                {"type": "tool_use", "id": "t1", "name": "read", "input": {"a": [1]}, **MARK},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "t1",
                    "content": [
                        {"type": "text", "text": "Done."},
                        {
                            "type": "image",
                            "source": {"type": "base64", "media_type": "image/png", "data": PNG},
                            **MARK,
                        },
                    ],
                    **MARK,
                }
            ],
        },
        {"role": "system", "content": "Late."},
    ],
    "tools": [
        {"name": "read", "input_schema": PATH, **MARK},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    ],
    "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
    "output_config": {"effort": "high", "task_budget": 9},
    "stop_sequences": ["END"],
    "thinking": {"type": "adaptive"},
    "metadata": {"user_id": "u"},
    "context_management": {"edits": []},
}

PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edit files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: patch"},
}
GOALS = {
    "type": "namespace",
    "name": "goals",
    "description": "Goals.",
    "tools": [
        {"type": "function", "name": "get_goal", "parameters": PATH, "strict": False},
        {"type": "custom", "name": "note"},
    ],
}
LATE_TOOL = {"type": "function", "name": "late", "parameters": PATH, "strict": False}
RESPONSES = {
    "model": "m",
    "stream": True,
    "store": False,
    "instructions": "Be brief.",
    "input": [
        {"type": "additional_tools", "role": "developer", "tools": [LATE_TOOL]},
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": "Look."},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {
            "type": "message",
            "role": "assistant",
            "id": "msg_1",
            "phase": "commentary",
            "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
        },
        {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": '*** "a"\n'},
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c2",
            "namespace": "goals",
            "name": "get_goal",
            "arguments": "{}",
        },
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Patched."},
        {"role": "developer", "content": "Late."},
        {
            "type": "function_call_output",
            "call_id": "c2",
            "output": [
                {"type": "input_text", "text": "Done."},
                {"type": "input_image", "image_url": PICTURE, "detail": "high"},
            ],
        },
    ],
    "tools": [
        {"type": "function", "name": "read", "parameters": PATH},
        PATCH,
        GOALS,
        {"type": "web_search"},
    ],
    "tool_choice": {"type": "custom", "name": "apply_patch"},
    "reasoning": {"effort": "none", "summary": "auto"},
    "text": {"verbosity": "low"},
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "k",
}

GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief.\n\nBe kind."}]},
    "contents": [
        {"role": "user", "parts": [{"text": "Look."}]},
        {
            "role": "model",
            "parts": [
                {"executableCode": {"language": "PYTHON", "code": "1"}},
                {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2VjcmV0"},
            ],
        },
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "read", "response": {"lines": [1]}}}],
        },
        {
            "role": "user",
            "parts": [{"text": "Late."}, {"inlineData": {"mimeType": "image/png", "data": PNG}}],
        },
    ],
    "tools": [
        {"functionDeclarations": [{"name": "read", "parametersJsonSchema": PATH}]},
        {"googleSearch": {}},
    ],
    "generationConfig": {"maxOutputTokens": 50, "topK": 5},
    "safetySettings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
}

OLLAMA = {
    "model": "m",
    "stream": True,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "Look.", "images": [PNG]},
        {
            "role": "assistant",
            "thinking": "Hm.",
            "tool_calls": [{"function": {"name": "read", "arguments": {"file_id": "a"}}}],
        },
        {"role": "tool", "tool_name": "read", "content": "Empty."},
        {"role": "system", "content": "Late."},
    ],
    "tools": [{"type": "function", "function": {"name": "read", "parameters": PATH}}],
    "format": PATH,
    "options": {"num_predict": 50, "top_k": 5, "num_ctx": 8192},
    "think": "low",
    "keep_alive": "5m",
    "truncate": False,
    "shift": False,
}

BODIES = {
    "chat": CHAT,
    "messages": MESSAGES,
    "responses": RESPONSES,
    "gemini": GEMINI,
    "ollama": OLLAMA,
}
