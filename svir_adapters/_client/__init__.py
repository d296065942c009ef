"""The client, on asyncio or trio."""
