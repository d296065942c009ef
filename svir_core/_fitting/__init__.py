"""Getting one request accepted by one server, with its meaning intact. Nothing here sends anything.

Before the first attempt, `fit` deals with what the protocol is known to lack, by the table of
options. The result is `Fitted`: the request to encode, a name for each change, and what svir must
now do itself. `answers` does that as the answer arrives: it checks what the request demanded, and
with `stops` it ends the text where the server cannot.

What one server lacks is known only when it refuses. `attempts` runs that loop. `refusals` reads the
server's message and proposes an adjustment, with the help of `token_limits`. `changes` carries it
out, with `roles` and `strict`, unless it is one that the encoder makes. `memory` keeps what worked,
for later requests that would meet the same refusal.
"""
