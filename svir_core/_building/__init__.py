"""The answer while it arrives, and what it comes to. Nothing here knows a protocol.

A protocol's reader tells the `builder` what each event adds. The builder holds the `pending` parts,
takes `<think>` spans out of text (`think`), and alone makes the events that the caller gets. At the
end, `finish` works out the true finish reason, and `calls` which tool calls are whole. `counts`
makes usage and log probabilities, and `said_twice` finds a summary that only repeats the reasoning.

Every `answer.repair(...)`, here and in a reader, marks a place where real servers leave their
protocol. It raises in strict mode. Skip those lines to read the plain protocol.
"""
