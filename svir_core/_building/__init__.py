"""Assembles an answer as it arrives. Nothing here depends on a protocol.

A protocol's reader tells the `builder` what each event adds. The builder holds the `pending` parts,
separates `<think>` spans from the text (`think`), and makes all the events that the caller
receives. At the end, `finish` works out the true finish reason, and `calls` decides which tool
calls are complete. `counts` reads usage and log probabilities, and `repeated_reasoning` drops a
summary that only repeats the reasoning. For a relayed answer, `merging` sums up the fields that
svir does not read. `open_parts` matches deltas to their parts in events that no decoder has made.

Every `answer.repair(...)`, here and in the readers, marks a place where real servers deviate from
their protocol. Most repairs raise in strict mode. Skip those branches to read the plain protocol.
"""
