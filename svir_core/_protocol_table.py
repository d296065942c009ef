"""The one table of protocols: each one's name, and the package of svir_core that holds it."""

PACKAGES = {
    "chat": "openai_chat",
    "messages": "anthropic_messages",
    "responses": "openai_responses",
    "gemini": "gemini",
    "ollama": "ollama",
}

PROTOCOL_NAMES = tuple(PACKAGES)
