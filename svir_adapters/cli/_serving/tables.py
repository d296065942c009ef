"""Reading values out of TOML tables, so that all of a file's mistakes are reported together.

A message names the path of a value and says what to write there. It does not quote the value, which
may be a secret that was pasted in by mistake.
"""

import difflib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._terminal import toml_key

VARIABLE = re.compile(r"\$\{(\w+)\}")


class Kind(NamedTuple):
    """What a value must be, as a description for the user and as a test."""

    description: str
    accepts: Callable[[Any], object]


def text(description: str, pattern: str = r"\S(.*\S)?") -> Kind:
    return Kind(
        description, lambda v: type(v) is str and v.isprintable() and re.fullmatch(pattern, v)
    )


def whole_number(least: int) -> Kind:
    description = f"a whole number, {least} or more, without quotes"
    return Kind(description, lambda value: type(value) is int and value >= least)


def list_of(item: Kind, description: str, *, least: int = 0) -> Kind:
    return Kind(
        description, lambda v: type(v) is list and len(v) >= least and all(map(item.accepts, v))
    )


BOOLEAN = Kind("true or false, without quotes", lambda value: type(value) is bool)
TABLE = Kind("a table", lambda value: type(value) is dict)


class Table:
    """One table of a file.

    Whatever is wrong with it is added to `problems`, and each value that it takes from the
    environment to `secrets`.
    """

    def __init__(
        self, values: Mapping[str, Any], problems: list[str], secrets: list[str], path: str = ""
    ) -> None:
        self.values = values
        self._problems = problems
        self._secrets = secrets
        self._path = path

    def report(self, key: str, problem: str) -> None:
        self._problems.append(f"{self._path_of(key)}: {problem}")

    def read(self, kinds: Mapping[str, Kind], *required: str) -> dict[str, Any]:
        """Return the values that are of their kind. Report the others, and keys that are wrong."""
        valid = {}
        for key, value in self.values.items():
            if key not in kinds:
                self.report(key, f"is unknown; {_suggestion(key, kinds)}")
            elif kinds[key].accepts(value):
                valid[key] = value
            else:
                self.report(key, f"must be {kinds[key].description}")
        for key in required:
            if key not in self.values:
                self.report(key, f"is missing; it must be {kinds[key].description}")
        return valid

    def table(self, key: str) -> "Table":
        """Return the table under a key. It is empty if the key is missing or holds another kind."""
        values = self.values[key] if type(self.values.get(key)) is dict else {}
        return Table(values, self._problems, self._secrets, self._path_of(key))

    def named_tables(self, key: str, names: Kind) -> Iterator[tuple[str, "Table"]]:
        """Yield each `[key.NAME]` with its name."""
        parent = self.table(key)
        for name, values in parent.values.items():
            if not names.accepts(name):
                parent.report(name, f"the name must be {names.description}")
            if type(values) is not dict:
                parent.report(name, f"must be in a table that has a name, as in [{key}.NAME]")
            elif values and all(type(value) is dict for value in values.values()):
                # TOML reads [models.gpt-4.1] as a table "1" inside a table "gpt-4".
                whole = json.dumps(f"{name}.{next(iter(values))}")
                parent.report(name, f"has only tables; a name with a dot needs quotes: {whole}")
            else:
                yield name, parent.table(name)

    def variable(self, key: str, name: str) -> str | None:
        """Return the environment variable that the value under `key` names."""
        if value := os.environ.get(name, "").strip():
            self._secrets.append(value)
            return value
        named = f"the variable {name}" if name.isupper() and name.isidentifier() else "its variable"
        self.report(key, f"{named} is not set; set it in the gateway's environment")
        return None

    def expand(self, key: str, template: str) -> str | None:
        """Replace each `${NAME}` by that environment variable. Return None if one is not set."""
        if "${" in VARIABLE.sub("", template):  # such as a shell's ${NAME:-default}
            self.report(key, "must write a variable as ${NAME}, with only a name in the braces")
            return None
        values = {name: self.variable(key, name) for name in VARIABLE.findall(template)}
        if None in values.values():
            return None
        return VARIABLE.sub(lambda found: values[found[1]] or "", template)

    def _path_of(self, key: str) -> str:
        return f"{self._path}.{toml_key(key)}".removeprefix(".")


def _suggestion(key: str, kinds: Mapping[str, Kind]) -> str:
    if close := difflib.get_close_matches(key.lower(), kinds, n=1):
        return f"did you mean {close[0]}? It is {kinds[close[0]].description}"
    return f"the keys here are {', '.join(kinds)}"
