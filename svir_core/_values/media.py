"""Telling a file's media type from its first bytes or from its name."""

import codecs
import os
import re
from contextlib import suppress

PDF = "application/pdf"
UNKNOWN_TYPE = "application/octet-stream"

# Not `mimetypes`, which reads the machine's own tables and so differs between machines.
IMAGE_TYPES = {
    ".bmp": "image/bmp",
    ".gif": "image/gif",
    ".heic": "image/heic",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".tif": "image/tiff",
    ".tiff": "image/tiff",
    ".webp": "image/webp",
}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_FILE_TYPES = IMAGE_TYPES | {
    ".pdf": PDF,
    ".txt": "text/plain",
    ".md": "text/markdown",
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".htm": "text/html",
    ".html": "text/html",
    ".xml": "text/xml",
    ".json": "application/json",
    ".rtf": "application/rtf",
    ".doc": "application/msword",
    ".xls": "application/vnd.ms-excel",
    ".ppt": "application/vnd.ms-powerpoint",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".zip": "application/zip",
    ".wav": "audio/wav",
    ".mp3": "audio/mpeg",
    ".aac": "audio/aac",
    ".aiff": "audio/aiff",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".mov": "video/quicktime",
    ".mp4": "video/mp4",
    ".mpeg": "video/mpeg",
    ".webm": "video/webm",
}

# Only signatures that decide the type. A ZIP archive, for one, may be any of many documents.
_SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"....ftyphei[cx]": "image/heic",
    rb"II\*\x00|MM\x00\*": "image/tiff",
    rb"%PDF": PDF,
    rb"RIFF....WAVE": "audio/wav",
    rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]": "audio/mpeg",
    rb"fLaC[\x00\x80]": "audio/flac",
}


def _type_by_content(data: bytes) -> str | None:
    matches = (kind for pattern, kind in _SIGNATURES.items() if re.match(pattern, data, re.DOTALL))
    return next(matches, None)


def image_type(data: bytes, label: str) -> str:
    """Return an image's true type, or else `label`. Servers refuse a mislabelled screenshot."""
    found = _type_by_content(data)
    return found if found and found.startswith("image/") else label


def document_type(start: bytes, label: str) -> str:
    """Return a file's true type by its `start`, or else `label`. An unknown file may be text."""
    found = _type_by_content(start)
    if label == UNKNOWN_TYPE and not found:
        with suppress(UnicodeDecodeError):
            if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start):
                return "text/plain"
    return found or label


def type_by_name(name: str) -> str | None:
    return _FILE_TYPES.get(os.path.splitext(name)[1].lower())


def type_by_url(url: str) -> str | None:
    return type_by_name(url.partition("#")[0].partition("?")[0])


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/json", "/xml", "/yaml"))


def split_data_url(url: str) -> tuple[str, str] | None:
    """Return the media type and the base64 text of a data URL, or None if it is not one."""
    found = re.match(r"data:([\w.+-]+/[\w.+-]+)(;[^;,]+)*?;base64,", url, re.IGNORECASE | re.ASCII)
    return (found[1].lower(), url[found.end() :]) if found else None
