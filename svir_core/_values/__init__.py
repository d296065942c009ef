"""The immutable values that a program gives to svir and gets from it. They serve all protocols.

A `request` holds messages, which are made of `parts`. An `answer` comes as events, the last of
which holds the completion, or it fails with the one exception in `errors`. Each value `checks` its
fields when it is built, and `stored` is the form in which users keep them.
"""
