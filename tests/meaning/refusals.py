"""What real servers say when they refuse a request, each beside the server's name.

All of these were written down by a model from its memory of public bug reports and of the servers'
source code. None is a recording, so the wording may differ a little, and the numbers are the tests'.
"""

# ruff: noqa: E501, RUF001

# A request for 64,000 tokens is above the model's own limit of 8,192.
OWN_LIMITS = [
    ("OpenAI", "max_tokens is too large: 64000. This model supports at most 8192 completion tokens, whereas you provided 64000."),
    ("Anthropic", "max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens for claude-3-5-haiku-20241022"),
    ("DeepSeek", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    ("Groq", "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model"),
    ("DashScope", "<400> InternalError.Algo.InvalidParameter: Range of max_tokens should be [1, 8192]"),
    ("Vertex", "Unable to submit request because it has a maxOutputTokens value of 64000 but the supported range is from 1 (inclusive) to 8193 (exclusive). Update the value and try again."),
    ("Bedrock", "The maximum tokens you requested exceeds the model limit of 8192. Try again with a maximum tokens value that is lower than 8192."),
    ("Bedrock", "Malformed input request: #/max_gen_len: 64000 is not less or equal to 8192, please reformat your input and try again."),
    ("Volcengine", "The parameter `max_tokens` specified in the request are not valid: integer above maximum value, expected a value <= 8192, but got 64000 instead. Request id: 02175612345678abcdef"),
    ("Zhipu", "max_tokens参数非法：限制数值范围[1,8192]"),
    ("MiniMax", "invalid params, model[MiniMax-M2] does not support max tokens > 8192 (2013)"),
    ("Cohere", "too many tokens: max tokens must be less than or equal to 8192, the maximum output for this model - received 64000."),
    ("SiliconFlow", "max_tokens: Must be less than or equal to 8192"),
    ("NVIDIA NIM", "[{'type': 'less_than_equal', 'loc': ('body', 'max_tokens'), 'msg': 'Input should be less than or equal to 8192', 'input': 64000, 'ctx': {'le': 8192}}]"),
    ("SGLang", "max_completion_tokens is too large: 64000.This model supports at most 8192 completion tokens."),
    ("TGI", "Input validation error: `max_new_tokens` must be <= 8192. Given: 64000"),
    ("Ollama", "max_tokens (64000) exceeds model's maximum output tokens (8192) for model qwen3-coder:480b"),
    ("litellm", "litellm.BadRequestError: AzureException BadRequestError - max_tokens is too large: 64000. This model supports at most 8192 completion tokens, whereas you provided 64000.. Received Model Group=gpt-4o\nAvailable Model Group Fallbacks=None LiteLLM Retried: 1 times, LiteLLM Max Retries: 2"),
    ("OpenRouter", 'Provider returned error: {"type":"error","error":{"type":"invalid_request_error","message":"max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens for claude-3-5-sonnet-20241022"}}'),
]  # fmt: skip

# The prompt and the limit together do not fit the context.
NO_ROOM = [
    ("Anthropic", "input length and `max_tokens` exceed context limit: {prompt} + {asked} > {context}, decrease input length or `max_tokens` and try again"),
    ("OpenAI", "This model's maximum context length is {context} tokens. However, you requested {total} tokens ({prompt} in the messages, {asked} in the completion). Please reduce the length of the messages or completion."),
    ("OpenAI", "This model's maximum context length is {context} tokens. However, you requested {total} tokens ({text} in the messages, 700 in the functions, and {asked} in the completion). Please reduce the length of the messages, functions, or completion."),
    ("OpenRouter", "This endpoint's maximum context length is {context} tokens. However, you requested about {total} tokens ({text} of text input, 700 of tool input, {asked} in the output). Please reduce the length of either one, or use the \"middle-out\" transform to compress your prompt automatically."),
    ("vLLM", "'max_tokens' or 'max_completion_tokens' is too large: {asked}. This model's maximum context length is {context} tokens and your request has {prompt} input tokens ({asked} > {context} - {prompt})."),
    ("SGLang", "Requested token count exceeds the model's maximum context length of {context} tokens. You requested a total of {total} tokens: {prompt} tokens from the input messages and {asked} tokens for the completion. Please reduce the number of tokens in the input messages or the completion to fit within the limit."),
    ("TGI", "Input validation error: `inputs` tokens + `max_new_tokens` must be <= {context}. Given: {prompt} `inputs` tokens and {asked} `max_new_tokens`"),
    ("TensorRT-LLM", "The sum of prompt length ({prompt}) and query length (0) max_tokens ({asked}) should not exceed max_seq_len ({context})"),
    ("a relay", "max_total_tokens ({total}) must be less than or equal to max_seq_len ({context})"),
    ("Cloudflare", "The estimated number of input and maximum output tokens ({total}) exceeded this model context window limit ({context})."),
    ("Moonshot", "Invalid request: Your request exceeded model token limit: {context} (requested: {total})"),
    ("litellm", "litellm.ContextWindowExceededError: litellm.BadRequestError: ContextWindowExceededError: Hosted_vllmException - This model's maximum context length is {context} tokens. However, you requested {total} tokens ({prompt} in the messages, {asked} in the completion). Please reduce the length of the messages or completion.\nmodel=qwen. context_window_fallbacks=None. fallbacks=None."),
]  # fmt: skip

# The same, from servers that count the prompt only as far as `allowed`, or not at all.
NO_ROOM_UNCOUNTED = [
    ("vLLM", "max_tokens={asked} cannot be greater than max_model_len=max_total_tokens={context}. Please request fewer output tokens. (parameter=max_tokens, value={asked})"),
    ("vLLM", "This model's maximum context length is {context} tokens. However, you requested {asked} output tokens and your prompt contains at least {counted} input tokens, for a total of at least {one_more} tokens. Please reduce the length of the input prompt or the number of requested output tokens. (parameter=input_tokens, value={counted})"),
    ("vLLM", "You passed {counted} input tokens and requested {asked} output tokens. However, the model's context length is only {context} tokens, resulting in a maximum input length of {allowed} tokens. Please reduce the length of the input prompt. (parameter=input_tokens, value={counted})"),
    ("vLLM", "This model's maximum context length is {context} tokens. However, you requested {asked} output tokens and your prompt contains 90000 characters (more than 512 characters, which is the upper bound for {allowed} input tokens). Please reduce the length of the input prompt or the number of requested output tokens. (parameter=input_text, value=90000)"),
]  # fmt: skip

# No lower limit than 32,768 would help with these.
NOT_ABOUT_THE_LIMIT = [
    ("OpenAI", 400, "This model's maximum context length is 32768 tokens. However, your messages resulted in 40000 tokens. Please reduce the length of the messages."),
    ("vLLM", 400, "This model's maximum context length is 16384 tokens. However, you requested 40000 tokens in the messages, Please reduce the length of the messages."),
    ("vLLM", 400, "max_tokens must be at least 1, got -5000."),
    ("Anthropic", 400, "prompt is too long: 210000 tokens > 200000 maximum"),
    ("Anthropic", 400, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"),
    ("Gemini", 400, "The input token count (40000) exceeds the maximum number of tokens allowed (32768)."),
    ("llama.cpp", 400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
    ("Mistral", 400, "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length"),
    ("xAI", 400, "This model's maximum prompt length is 8192 but the request contains 9000 tokens."),
    ("Cerebras", 400, "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192"),
    ("DashScope", 400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]"),
    ("DashScope", 400, "<400> InternalError.Algo.InvalidParameter: max_completion_tokens [32768] must be greater than thinking_budget [38912]"),
    ("OpenRouter", 402, "This request requires more credits, or fewer max_tokens. You requested up to 32768 tokens, but can only afford 5000."),
    ("OpenAI", 429, "Request too large for gpt-4o in organization org-x on tokens per min (TPM): Limit 30000, Requested 33000. The input or output tokens must be reduced in order to run successfully."),
]  # fmt: skip

# By the fault in the order of the roles.
ROLE_ORDERS = {
    "a later system message": [
        ("Qwen's template", "System message must be at the beginning."),
        ("llama.cpp", "While executing CallExpression at line 85, column 32 in source:\n...first %}\n {{- raise_exception('System message must be at the beginnin...\n ^\nError: Jinja Exception: System message must be at the beginning."),
        ("Mistral", "Unexpected role 'system' after role 'assistant'"),
        ("ChatGPT", "Instructions are required"),
        ("a relay", "messages中system角色只能位于第一条"),
        ("Mistral", "Expected last role User or Tool (or Assistant with prefix True) for serving but got system"),
        ("DeepSeek", "The system message of deepseek-reasoner must be put on the beginning of the message sequence."),
        ("Anthropic", 'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter, not "system" as an input message role.'),
        ("Anthropic", "messages.1.role: Input should be 'user' or 'assistant'"),
        ("MiniMax", "invalid params, invalid message role: system (2013)"),
        ("Mistral's template", "Only user and assistant roles are supported, with the exception of an initial optional system message!"),
    ],
    "two of one role": [
        ("llama.cpp", "Cannot have 2 or more assistant messages at the end of the list."),
        ("Gemma's template", "Conversation roles must alternate user/assistant/user/assistant/..."),
        ("Mistral's template", "After the optional system message, conversation roles must alternate user and assistant roles except for tool calls and results."),
        ("DeepSeek", "deepseek-reasoner does not support successive user or assistant messages (messages[1] and messages[2] in your input). You should interleave the user/assistant messages in the message sequence."),
        ("Perplexity", "After the (optional) system message(s), user or tool message(s) should alternate with assistant message(s)."),
        ("Bedrock", "A conversation must alternate between user and assistant roles. Make sure the conversation alternates between user and assistant roles and try again."),
        ("Gemini", "Please ensure that multiturn requests alternate between user and model."),
    ],
    "a user after a result": [
        ("Mistral", "Unexpected role 'user' after role 'tool'"),
        ("Mistral's template", "After the optional system message, conversation roles must alternate user and assistant roles except for tool calls and results."),
        ("Bedrock", "Conversation blocks and tool result blocks cannot be provided in the same turn."),
    ],
    "an assistant first": [
        ("Anthropic", 'messages: first message must use the "user" role'),
        ("Bedrock", "A conversation must start with a user message. Try again with a conversation that starts with a user message."),
        ("DeepSeek", "The first message (except the system message) of deepseek-reasoner must be a user message, but an assistant message detected."),
        ("Gemini", "Please ensure that function call turn comes immediately after a user turn or after a function response turn."),
    ],
    "any system message": [
        ("Gemma's template", "System role not supported"),
        ("Gemini", "Developer instruction is not enabled for models/gemma-3-27b-it"),
        ("OpenAI", "Unsupported value: 'messages[0].role' does not support 'system' with this model."),
        ("Bedrock", "This model doesn't support system messages. Try again without a system message or use a model that supports system messages."),
        ("Mistral's template", "Only user and assistant roles are supported!"),
    ],
}  # fmt: skip

NO_DEVELOPER = [
    ("DeepSeek", "Failed to deserialize the JSON body into the target type: messages[0].role: unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool` at line 1 column 60"),
    ("DashScope", "developer is not one of ['system', 'assistant', 'user', 'tool', 'function'] - 'messages.['0].role'"),
    ("Qwen's template", "Unexpected message role."),
    ("MiniMax", "invalid params, invalid role: developer (2013)"),
]  # fmt: skip

NO_RESULT = [
    ("OpenAI", "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'. The following tool_call_ids did not have response messages: call_1"),
    ("Anthropic", "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: call_1. Each `tool_use` block must have a corresponding `tool_result` block in the next message."),
    ("Bedrock", "Expected toolResult blocks at messages.2.content for the following Ids: call_1"),
    ("Mistral", "Not the same number of function calls and responses"),
    ("MiniMax", "invalid params, tool call result does not follow tool call (2013)"),
]  # fmt: skip

NOT_ABOUT_ROLES = [
    ("Anthropic", 400, "This model does not support assistant message prefill. The conversation must end with a user message."),
    ("Anthropic", 400, "system: text content blocks must be non-empty"),
    ("Anthropic", 400, "A maximum of 4 blocks with cache_control may be provided. Found 5."),
    ("OpenAI", 400, "Invalid 'messages[1].content': string too long. Expected a string with maximum length 1048576, but got a string with length 2000000 instead."),
    ("OpenAI", 500, "The server had an error while processing your request. Sorry about that!"),
    ("llama.cpp", 500, "Failed to parse input at pos 0"),
]  # fmt: skip

ROOT_UNIONS = [
    ("Anthropic", "tools.0.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"),
    ("OpenAI", "Invalid schema for function 'job': schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."),
    ("DeepSeek", "Invalid schema for function 'job': schema must be a JSON Schema of 'type: \"object\"', got 'type: null'."),
    ("Moonshot", "Invalid request: tools.function.parameters is not a valid moonshot flavored json schema, details: <At path 'root': when using anyOf, type should be defined in anyOf items instead of the parent schema>"),
    ("Bedrock", "The value at toolConfig.tools.0.toolSpec.inputSchema.json.type must be one of the following: object."),
    ("xAI", "job: tool parameter root must be an object type"),
]  # fmt: skip

# A keyword of a tool's schema that the server does not take.
KEYWORDS = [
    ("Gemini", 400, "$schema", "Invalid JSON payload received. Unknown name \"$schema\" at 'tools[0].function_declarations[0].parameters': Cannot find field."),
    ("Gemini", 400, "exclusiveMinimum", "Invalid JSON payload received. Unknown name \"exclusive_minimum\" at 'tools[0].function_declarations[0].parameters.properties[1].value': Cannot find field."),
    ("Gemini", 400, "format", "* GenerateContentRequest.tools[0].function_declarations[0].parameters.properties[url].format: only 'enum' and 'date-time' are supported for STRING type"),
    ("OpenAI", 400, "format", "Invalid schema for function 'job': In context=('properties', 'url'), 'uri' is not a valid format."),
    ("llama.cpp", 500, "pattern", "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"),
]  # fmt: skip

# A request for the first effort is best served by the second.
EFFORTS = [
    ("OpenAI", "none", "minimal", "Unsupported value: 'reasoning_effort' does not support 'none' with this model. Supported values are: 'minimal', 'low', 'medium', and 'high'."),
    ("OpenAI", "minimal", "low", "Unsupported value: 'reasoning_effort' does not support 'minimal' with this model. Supported values are: 'none', 'low', 'medium', and 'high'."),
    ("OpenAI", "low", "medium", "Unsupported value: 'reasoning_effort' does not support 'low' with this model. Supported values are: 'medium'."),
    ("OpenAI", "high", "none", "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'."),
    ("vLLM", "max", "high", "[{'type': 'literal_error', 'loc': ('body', 'reasoning_effort'), 'msg': \"Input should be 'low', 'medium' or 'high'\", 'input': 'max'}]"),
    ("DeepSeek", "minimal", "low", "Failed to deserialize the JSON body into the target type: reasoning_effort: unknown variant `minimal`, expected one of `high`, `low`, `medium`, `max`, `xhigh` at line 1 column 90"),
    ("Ollama", "xhigh", "high", "invalid reasoning value: 'xhigh' (must be \"high\", \"medium\", \"low\", or \"none\")"),
    ("Gemini", "minimal", "low", "Thinking level MINIMAL is not supported for this model. Please retry with other thinking level."),
    ("Ollama", "high", None, '"llama3.2" does not support thinking'),
    ("Groq", "high", None, "`reasoning_effort` must be one of `none` or `default`"),
    ("xAI", "high", None, "Model grok-4 does not support parameter reasoningEffort."),
    ("OpenRouter", "none", None, "Reasoning is mandatory for this endpoint and cannot be disabled."),
    ("litellm", "high", None, "litellm.UnsupportedParamsError: openai does not support parameters: ['reasoning_effort'], for model=gpt-4o. To drop these, set `litellm.drop_params=True`. Available Model Group Fallbacks=None LiteLLM Retried: 1 times, LiteLLM Max Retries: 2"),
]  # fmt: skip

# A chat request has these fields, and the server accepts it once the first has this value.
PREFERENCES = [
    ("OpenAI", {"temperature": 0.2}, None, "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) value is supported."),
    ("OpenAI", {"temperature": 2.5}, 2, "Invalid 'temperature': decimal above maximum value. Expected a value <= 2, but got 2.5 instead."),
    ("Anthropic", {"temperature": 1.5}, 1, "temperature: range: 0..1"),
    ("Anthropic", {"top_p": 0.9, "temperature": 0.5}, None, "`temperature` and `top_p` cannot both be specified for this model. Please use only one."),
    ("Anthropic", {"temperature": 0.5, "reasoning_effort": "low"}, None, "`temperature` may only be set to 1 when thinking is enabled."),
    ("Mistral", {"temperature": 1.8}, 1.5, "body.temperature: Input should be less than or equal to 1.5"),
    ("Mistral", {"top_p": 0.9, "temperature": 0}, None, "top_p must be 1 when using greedy sampling."),
    ("Mistral", {"seed": 7}, None, "body.seed: Extra inputs are not permitted"),
    ("Mistral", {"user": "ada"}, None, "body.user: Extra inputs are not permitted"),
    ("Moonshot", {"temperature": 0.2}, None, "invalid temperature: only 1 is allowed for this model"),
    ("Zhipu", {"temperature": 1.5}, 1, "temperature参数非法：限制数值范围[0,1]"),
    ("TGI", {"top_p": 1}, None, "Input validation error: `top_p` must be > 0.0 and < 1.0"),
    ("xAI", {"presence_penalty": 0.5}, None, "Argument not supported on this model: presencePenalty"),
    ("xAI", {"stop": ["END"]}, None, "Argument not supported on this model: stop"),
    ("Bedrock", {"stop": ["END"]}, None, "This model doesn't support the stopSequences field. Remove stopSequences and try again."),
    ("Gemini", {"frequency_penalty": 0.5}, None, "Penalty is not enabled for models/gemini-2.5-flash"),
    ("Gemini", {"store": False}, None, 'Invalid JSON payload received. Unknown name "store": Cannot find field.'),
    ("DashScope", {"seed": -1}, 2**31 - 1, "seed: Input should be greater than or equal to 0"),
    ("OpenAI", {"top_k": 20}, None, "Unrecognized request argument supplied: top_k"),
    ("OpenAI", {"max_tokens": 1}, 16, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got 1 instead."),
    ("litellm", {"seed": 7}, None, "litellm.UnsupportedParamsError: anthropic does not support parameters: ['seed'], for model=claude-sonnet-4-5."),
]  # fmt: skip

FORCED_CALLS = [
    ("DeepSeek", 400, "Thinking mode does not support this tool_choice"),
    ("Moonshot", 400, "tool_choice 'required' is incompatible with thinking enabled"),
    ("LM Studio", 400, "Invalid tool_choice type: 'object'. Supported string values: none, auto, required"),
    ("Bedrock", 400, "This model doesn't support the toolConfig.toolChoice.any field. Remove toolConfig.toolChoice.any and try again."),
    ("OpenRouter", 404, "No endpoints found that support the provided 'tool_choice' value. To learn more about provider routing, visit: https://openrouter.ai/docs/provider-routing"),
]  # fmt: skip

JSON_MODES = [
    ("DeepSeek", "This response_format type is unavailable now"),
    ("LM Studio", "'response_format.type' must be 'json_schema' or 'text'"),
    ("Groq", "json mode cannot be combined with tool/function calling"),
    ("Gemini", "JSON mode is not enabled for models/gemma-3-27b-it"),
    ("Bedrock", "output_config.format: Extra inputs are not permitted"),
    ("OpenAI", "'messages' must contain the word 'json' in some form, to use 'response_format' of type 'json_object'."),
]  # fmt: skip

# The server accepted the request, and the model's output was at fault.
MODEL_FAILURES = [
    ("Groq", "Tool choice is required, but model did not call a tool"),
    ("Groq", "Generated JSON does not match the expected schema. Please adjust your prompt. See 'failed_generation' for more details."),
]  # fmt: skip

SIGNATURES = [
    ("Anthropic", "messages", "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ("Anthropic", "messages", "messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. These blocks must remain as they were in the original response."),
    ("OpenAI", "responses", "The encrypted content for item rs_BAD could not be verified. Reason: Encrypted content could not be decrypted or parsed."),
    ("OpenAI", "responses", "The encrypted content gAAA...cQ== could not be verified. Reason: Encrypted content organization_id did not match the target organization."),
    ("xAI", "responses", "Could not decrypt the provided encrypted_content. Ensure the value is the unmodified encrypted_content from a previous response."),
    ("Gemini", "gemini", "Corrupted thought signature."),
    ("Vertex", "gemini", "Unable to submit request because Thought signature is not valid."),
    ("OpenRouter", "chat", 'Provider returned error: {"type":"error","error":{"type":"invalid_request_error","message":"messages.1.content.0: Invalid `signature` in `thinking` block"}}'),
]  # fmt: skip
