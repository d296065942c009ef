"""The client, on asyncio or trio.

`Client` (`client`) checks its options and offers the public methods. A request then passes down a
`LayerStack` (`call`), whose layers each get a `Call`: the way to the next layer. At the bottom, the
`Sender` (`sender`) fits the request to the protocol, encodes it with the attachments that `files`
reads, and makes HTTP attempts until a response starts. `first_bytes` tells what a response is whose
content type is wrong, and `secrets` takes the API key out of whatever the server says.

`json_requests` gets the list of models and embeddings, which pass through no layer, and so do their
own `backoff`. `default` chooses a transport. `open_streams` closes whatever is still open when the
client is closed.
"""
