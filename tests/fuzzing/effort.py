"""How many examples a property gets: a fifth by default, and all in `nox -s slow`."""

import os

from hypothesis import settings


def share_of(count):
    return count if os.environ.get("SVIR_ALL_EXAMPLES") else count // 5


def examples(count):
    """Decorate a property that needs another number of examples than the profile's."""
    return settings(max_examples=share_of(count))
