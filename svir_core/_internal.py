"""All that svir_adapters takes from the core beyond its public names. None of it is promised."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._building.think import Think
from ._decoding.decoder import DEFAULT_LIMITS, BaseDecoder, Mode
from ._encoding.adjustments import Adjuster
from ._encoding.body import FileSpan, ImageBytes, segments_of
from ._encoding.context import Layout
from ._encoding.encoder import BaseEncoder, lay_out, make_body
from ._endpoint import is_key_header, is_loopback, vendor_of
from ._exports import publish
from ._http.error_body import MAX_BODY, is_failure
from ._http.status import first_bytes_say, request_id_of
from ._protocol import api_of, protocol_named
from ._protocol_table import PROTOCOL_NAMES
from ._values.answer import final_text
from ._values.checks import (
    Headers,
    assign,
    check,
    check_choice,
    check_name,
    check_number,
    each,
    freeze,
    frozen_headers,
    header_dict,
    replace_unchecked,
)
from ._values.jsontext import Object, parse
from ._values.parts import IMAGE_TYPES, Attachment
from ._values.request import map_attachments

if TYPE_CHECKING:
    from ._serving import (
        BaseWriter,
        Failure,
        Notes,
        Route,
        ServerRole,
        all_roles,
        failure_of,
        find_route,
        refuse_stored,
        role_named,
        to_json,
        translate,
        with_callers_names,
        write_failure,
        write_models,
        write_scripted,
    )

__all__ = [
    "DEFAULT_LIMITS",
    "IMAGE_TYPES",
    "MAX_BODY",
    "PROTOCOL_NAMES",
    "Adjuster",
    "Attachment",
    "BaseDecoder",
    "BaseEncoder",
    "BaseWriter",
    "Failure",
    "FileSpan",
    "Headers",
    "ImageBytes",
    "Layout",
    "Mode",
    "Notes",
    "Object",
    "Route",
    "ServerRole",
    "Think",
    "all_roles",
    "api_of",
    "assign",
    "check",
    "check_choice",
    "check_name",
    "check_number",
    "each",
    "failure_of",
    "final_text",
    "find_route",
    "first_bytes_say",
    "freeze",
    "frozen_headers",
    "header_dict",
    "is_failure",
    "is_key_header",
    "is_loopback",
    "lay_out",
    "make_body",
    "map_attachments",
    "parse",
    "protocol_named",
    "publish",
    "refuse_stored",
    "replace_unchecked",
    "request_id_of",
    "role_named",
    "segments_of",
    "to_json",
    "translate",
    "vendor_of",
    "with_callers_names",
    "write_failure",
    "write_models",
    "write_scripted",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """The names of the server's role, which a client should not pay to import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("svir_core._serving"), name)
