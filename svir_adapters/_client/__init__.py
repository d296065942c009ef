"""The client, on asyncio or trio.

`Client` (`client`) checks the options, and closes what is open when it is closed. A call passes
through its layers (`layering`), each of which gets a `Call`: the way on, with the deadlines
outside it (`deadline`). At the bottom, `Server` (`server`) makes the tries over the transport, with
the attachments that `files` reads, until a response starts that can be streamed.
"""
