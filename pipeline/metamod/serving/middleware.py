"""ASGI middleware for authentication, request size and concurrency limits, and cancellation on disconnect."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metamod.serving.openai_protocol import APIError
from metamod.settings.serve import ServeSettings

_UPLOAD_TIMEOUT_SECONDS = 30
_SLOT_TIMEOUT_SECONDS = 0.25  # a client's next request can arrive before its previous one releases its slot
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: ServeSettings, api_key: str) -> None:
        self._app, self._settings, self._api_key = app, settings, api_key.encode()
        self._slots = asyncio.Semaphore(settings.concurrency)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._authorize_request(request.headers)
            if request.method != "POST":
                return await self._app(scope, receive, send)
            async with self._acquire_slot():
                await self._run_until_disconnect(await self._read_body(request), scope, receive, send)
        except APIError as error:
            await error.to_response()(scope, receive, send)
        except ClientDisconnect:
            pass

    def _authorize_request(self, headers: Headers) -> None:
        """Require the API key. If none is set, reject web pages, which could use cross-site POSTs or DNS rebinding."""
        if self._api_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), self._api_key):
                raise APIError(401, "invalid_api_key", "missing or invalid API key: send Authorization: Bearer KEY")
        elif "origin" in headers or not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
            cause = "without an API key, this server requires a loopback Host header and no Origin header"
            raise APIError(403, "not_local", f"{cause}: start it with a key in ${self._settings.api_key_env}")

    @asynccontextmanager
    async def _acquire_slot(self) -> AsyncIterator[None]:
        try:
            await asyncio.wait_for(self._slots.acquire(), _SLOT_TIMEOUT_SECONDS)
        except TimeoutError:
            message = f"all serve.concurrency={self._settings.concurrency} slots are in use: retry shortly"
            raise APIError(429, "rate_limit_exceeded", message) from None
        try:
            yield
        finally:
            self._slots.release()

    async def _read_body(self, request: Request) -> bytes:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise APIError(415, "unsupported_media_type", "send JSON, with Content-Type: application/json")
        body, limit = bytearray(), self._settings.max_request_bytes
        try:
            async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        message = f"the request exceeds serve.max_request_bytes={limit}: shorten it"
                        raise APIError(413, "request_too_large", message)
        except TimeoutError:
            message = f"the request body did not arrive within {_UPLOAD_TIMEOUT_SECONDS} s"
            raise APIError(408, "request_timeout", message) from None
        return bytes(body)

    async def _run_until_disconnect(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        """Cancel the handler when the client disconnects. Starlette would let its debate keep spending tokens."""
        receive_queue: asyncio.Queue[Message] = asyncio.Queue()
        receive_queue.put_nowait({"type": "http.request", "body": body})
        has_response_started = False

        async def send_message(message: Message) -> None:
            nonlocal has_response_started
            has_response_started = True
            await send(message)

        handler_task = asyncio.ensure_future(self._app(scope, receive_queue.get, send_message))
        disconnect_task = asyncio.ensure_future(receive())  # only http.disconnect can follow the body
        try:
            await asyncio.wait([handler_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:  # uvicorn cancels the requests that exceed its shutdown timeout
            if not has_response_started:
                raise APIError(503, "shutting_down", "the server stopped before the debate ended: retry") from None
        finally:
            disconnect_task.cancel()
            handler_task.cancel()
            await asyncio.wait([handler_task])
        if not handler_task.cancelled():
            handler_task.result()
