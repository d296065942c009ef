"""Serving the list of models, and one model by its name.

Three vendors have their list at `/models`, each in a form of its own. Where a request shows whose
client sent it, it gets that vendor's form. Otherwise it gets all three forms in one.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._values.answer import Model
from .._values.jsontext import Object
from ._role import ServerRole, all_roles, role_named

_SHARED_PATH = re.compile(r"/models(?:/(?P<model>.{1,256}))?\Z")


class ModelsRoute(NamedTuple):
    """What the path of a GET asks for."""

    role: ServerRole | None  # None if the request does not show its protocol
    model: str | None  # None for the whole list
    prefix: str  # what the path has before the route, such as `/v1`

    def write(self, models: Sequence[Model]) -> Object:
        """Write the response. For a route that names a model, `models` has just that one."""
        if self.model:
            return (self.role or role_named("chat")).write_model(models[0])
        return self.role.write_models(models) if self.role else write_models(models)


def find_models_route(path: str, headers: Mapping[str, str]) -> ModelsRoute | None:
    """Return the route of a request for models. `headers` has its names in lower case."""
    for role in all_roles():
        if role.models_path != ServerRole.models_path and path.endswith(role.models_path):
            return ModelsRoute(role, None, path.removesuffix(role.models_path))
    if not (found := _SHARED_PATH.search(path)):
        return None
    prefix = path[: found.start()]
    roles = (role for role in all_roles() if role.is_own_caller(prefix, headers))
    return ModelsRoute(next(roles, None), found["model"], prefix)


def write_models(models: Sequence[Model]) -> Object:
    """Write one list of models that every client of `/models` can read."""
    merged: Object = {}
    for role in all_roles():
        if role.models_path != ServerRole.models_path:
            continue
        for key, value in role.write_models(models).items():
            if isinstance(value, list) and key in merged:
                value = [ours | theirs for ours, theirs in zip(merged[key], value, strict=True)]
            merged[key] = value
    return merged
