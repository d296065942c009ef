"""Getting one request accepted by one server, with its meaning intact. Nothing here sends anything.

Before the first attempt, `fit` deals with what the protocol is known to lack, by the table of
options. The result is `Fitted`: the request to encode, a name for each change, and what svir must
now do itself. `answers` does that as the answer arrives: it checks what the request demanded, and
with `stops` it ends the text where the server cannot.

What one server lacks is known only when it refuses. `attempts` runs that loop:

1. `refusal` finds the options that the server's message names, and `token_limits` its numbers.
2. `proposals` lists the adjustments that might help.
3. `changes` carries one out, unless it is one that the encoder makes. `roles`, `signatures` and
   `strict` have the larger ones.
4. `memory` keeps what worked, for the later requests that `causes` says would be refused too.
"""
