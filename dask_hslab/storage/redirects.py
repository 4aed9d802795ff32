"""What every request to a web server passes through: ours, and those of fsspec's listings and caches.

aiohttp follows the redirects. Left to itself, it takes most of the user's headers along to any server, and
rewrites the escapes of the new URL, which a signature covers.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ..counting import count
from .urls import split_query, without_secrets

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
    from yarl import URL

_ABOUT_THE_BYTES = ("Range", "Accept-Encoding", "Connection")
_LONE_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")


def guarded(options: Mapping[str, Any], url: str) -> dict[str, Any]:
    """Return the options of fsspec's HTTP file system, so that the user's keys reach only `url`'s origin."""
    client = dict(options.get("client_kwargs") or {})
    # Those of a request replace those of the session.
    middlewares = options.get("middlewares") or client.get("middlewares") or ()
    own = [middleware for middleware in middlewares if not isinstance(middleware, OriginGuard)]
    origin = "/".join(without_secrets(url).split("/")[:3])
    is_signed = bool(split_query(url)[1])
    return {
        "encoded": is_signed and origin.isascii(),
        **options,
        "client_kwargs": {"requote_redirect_url": False, **client},
        "middlewares": (*own, OriginGuard(origin, is_alone=not own)),
    }


@dataclass(frozen=True)
class OriginGuard:
    """The last of aiohttp's middlewares, which sees each request as it leaves, also after a redirect."""

    origin: str
    is_alone: bool

    async def __call__(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        from yarl import URL

        if origin_of(request.url) != origin_of(URL(self.origin)):
            headers = self._headers_for_a_stranger(request)
            request.headers.clear()
            request.headers.update(headers)
        request.url = _sendable(request.url)
        count("requests")
        return await send(request)

    def _headers_for_a_stranger(self, request: ClientRequest) -> dict[str, str]:
        from aiohttp.http import SERVER_SOFTWARE

        host = request.url.host_port_subcomponent or ""
        headers = {"Host": host, "Accept": "*/*", "User-Agent": SERVER_SOFTWARE}
        kept = list(_ABOUT_THE_BYTES)
        if self.is_alone and request.session.auth is None:
            # aiohttp has dropped the user's. Any other is meant for this host: by .netrc, or by the redirect.
            kept.append("Authorization")
        for name in kept:
            if name in request.headers:
                headers[name] = request.headers[name]
        if cookies := _cookies_of_the_host(request):
            headers["Cookie"] = cookies
        return headers


def origin_of(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.raw_host or "").lower(), url.port


def _cookies_of_the_host(request: ClientRequest) -> str:
    """Return the cookies that name this host, as a login sets them. The user's own name none."""
    jar = request.session.cookie_jar
    for_any_host = {(cookie.key, cookie.value) for cookie in jar if not cookie["domain"]}
    pairs = []
    for cookie in jar.filter_cookies(request.url).values():
        if (cookie.key, cookie.value) not in for_any_host:
            pairs.append(f"{cookie.key}={cookie.coded_value}")
    return "; ".join(pairs)


def _sendable(url: URL) -> URL:
    """Escape only what a request cannot hold, such as a blank, and keep the escapes that are there."""
    path, query = _escaped(url.raw_path), _escaped(url.raw_query_string)
    if (path, query) == (url.raw_path, url.raw_query_string):
        return url
    authority = url.raw_authority
    return url.build(scheme=url.scheme, authority=authority, path=path, query_string=query, encoded=True)


def _escaped(text: str) -> str:
    return quote(_LONE_PERCENT.sub("%25", text), safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape")
