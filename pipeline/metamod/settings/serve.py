"""The `serve` section: the server's address, authentication and request limits."""

from typing import Annotated

from msgspec import Meta

from metamod.settings.models import Name
from metamod.settings.section import Count, LargeCount, Section


class ServeSettings(Section, frozen=True):
    host: Name
    port: Annotated[int, Meta(ge=0, le=65535)]
    name: Name
    api_key_env: Name
    concurrency: LargeCount
    max_request_bytes: Count
