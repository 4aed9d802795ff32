"""What a failed request means, in words that hold no secrets."""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from .redirects import origin_of


class BadReply(Exception):
    """A reply is not what was asked for. The message is ours, so it is fit to show."""

    def __init__(self, message: str, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


def diagnose(error: Exception) -> tuple[int | None, str, bool]:
    """Return the errno that a user would expect, the cause, and whether it may pass.

    The client's own text is never passed on, since it may hold keys.
    """
    if isinstance(error, BadReply):
        return None, str(error), error.transient
    if isinstance(error, IsADirectoryError):
        return errno.EISDIR, "this is a directory", False
    # The HTTP file system reports every failure to get an object's size as FileNotFoundError.
    *_, root = chain = list(_causes(error))
    status, code = status_of(error)
    if status == 404 or (status is None and isinstance(root, FileNotFoundError)):
        return errno.ENOENT, f"there is no such object (404 Not Found{code})", False
    if status in (401, 403) or (status is None and isinstance(root, PermissionError)):
        refusal = "401 Unauthorized" if status == 401 else "403 Forbidden"
        return errno.EACCES, f"access is denied ({refusal}{code}){_redirection(chain)}", False
    if status is not None:
        return None, f"the server replied with status {status}{code}", status in (408, 429) or status >= 500
    if any(type(link).__name__ == "TooManyRedirects" for link in chain):
        return None, "the server's redirects do not end", False
    if any(isinstance(link, TimeoutError) for link in chain):
        return None, "the request timed out", True
    cause = chain[1] if isinstance(error, FileNotFoundError) else error
    kind = type(cause).__name__
    if option := isinstance(cause, TypeError) and re.search(r"keyword argument ('\w+')", str(cause)):
        return None, f"the store has no option {option[1]}", False
    if "Credential" in kind:
        return errno.EACCES, f'there are no usable keys ({kind}); public data needs {{"anon": True}}', False
    lasting = isinstance(cause, TypeError | ValueError | LookupError | NotImplementedError)
    refused = ": the connection was refused" if isinstance(root, ConnectionRefusedError) else ""
    return None, f"the request failed with {kind}{refused}", not lasting


def _redirection(chain: list[BaseException]) -> str:
    """Return the end of a sentence about a refusal, if that came from another server than was asked."""
    for link in chain:
        if history := getattr(link, "history", None):
            last = link.request_info.url  # type: ignore[attr-defined]
            if origin_of(last) != origin_of(history[0].url):
                return (
                    f" after a redirect to {last.origin()}, which gets none of your headers or keys; "
                    "give its own URL, or put its password in .netrc and pass "
                    '{"client_kwargs": {"trust_env": True}}'
                )
    return ""


def status_of(error: Exception) -> tuple[int | None, str]:
    """Return the HTTP status behind an error, if there is one, and S3's word for it."""
    return next(filter(None, map(_status, _causes(error))), (None, ""))


def pause_asked_for(error: Exception) -> float:
    """Return the seconds in the reply's Retry-After header, which may also hold a date."""
    from email.utils import parsedate_to_datetime  # slow to import, and local files never need it

    for link in _causes(error):
        headers = getattr(link, "headers", None) or {}
        if isinstance(response := getattr(link, "response", None), dict):
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        value = headers.get("retry-after", "").strip()
        if value.isdecimal():
            return float(value)
        with suppress(ValueError):
            # The server's clock may differ from ours.
            now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
            return parsedate_to_datetime(value).timestamp() - now
    return 0


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> tuple[int, str] | None:
    """Return the failing HTTP status in an error of aiohttp or botocore, and S3's word for it."""
    status, code = getattr(error, "status", None), ""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = str(response.get("Error", {}).get("Code") or "")
    return (status, f", {code}" * code.isalpha()) if isinstance(status, int) and status >= 300 else None
