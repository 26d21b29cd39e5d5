"""Validates and normalises endpoint URLs."""

import re
from urllib.parse import urlsplit

from metamod.errors import UserError

_AZURE_QUERY = re.compile(r"api-version=[\w.-]{1,24}")  # any other query may hold a key


def validate_url(key: str, value: str, model: str) -> None:
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise UserError(f"{model} has backend=openai: set {key} to a URL such as http://localhost:8000/v1")
    if url.username or url.password or (url.query and not _AZURE_QUERY.fullmatch(url.query)):
        raise UserError(
            f"{key} contains a login, or a query other than api-version: "
            "put the key in the variable that api_key_env names"
        )


def normalize_url(base_url: str) -> str:
    """Return `base_url` without what cannot select another model: the query, the host's case and the route's name."""
    url = urlsplit(base_url)
    host = url.netloc.lower()
    if url.hostname == "localhost":
        host = host.replace("localhost", "127.0.0.1")
    return f"{url.scheme}://{host}{url.path.rstrip('/').removesuffix('/chat/completions')}"
