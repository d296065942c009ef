"""The seam between the client and an HTTP stack."""

from .interface import HttpRequest, HttpResponse, Transport

__all__ = ["HttpRequest", "HttpResponse", "Transport"]
