"""What a failed request means, in words that hold no secrets."""

import errno
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .redirects import origin_of


class BadReply(Exception):
    """A reply is not what was asked for. The message is ours, so it is fit to show."""

    def __init__(self, message: str, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Diagnosis(NamedTuple):
    """Why a request failed."""

    cause: str
    number: int | None = None  # the errno that a user would expect
    transient: bool = False  # whether it may pass


def diagnose(error: Exception) -> Diagnosis:
    """Explain a client's error. Its own text is never passed on, since that may hold keys."""
    if isinstance(error, BadReply):
        return Diagnosis(str(error), transient=error.transient)
    if isinstance(error, IsADirectoryError):
        return Diagnosis("this is a directory", errno.EISDIR)

    # The HTTP file system reports every failure to get an object's size as FileNotFoundError.
    chain = list(_causes(error))
    root = chain[-1]
    status, code = status_of(error)
    if status == 404 or (status is None and isinstance(root, FileNotFoundError)):
        return Diagnosis(f"there is no such object (404 Not Found{code})", errno.ENOENT)
    if status in (401, 403) or (status is None and isinstance(root, PermissionError)):
        refusal = "401 Unauthorized" if status == 401 else "403 Forbidden"
        return Diagnosis(f"access is denied ({refusal}{code}){_redirection(chain)}", errno.EACCES)
    if status is not None:
        transient = status in (408, 429) or status >= 500
        return Diagnosis(f"the server replied with status {status}{code}", transient=transient)
    return _diagnose_without_reply(chain)


def _diagnose_without_reply(chain: list[BaseException]) -> Diagnosis:
    """`chain` has an error, and then its causes."""
    if any(type(link).__name__ == "TooManyRedirects" for link in chain):
        return Diagnosis("the server's redirects do not end")
    if any(isinstance(link, TimeoutError) for link in chain):
        return Diagnosis("the request timed out", transient=True)

    error = chain[0]
    if isinstance(error, FileNotFoundError):  # which only wraps the true one
        error = chain[1]
    kind = type(error).__name__
    if isinstance(error, TypeError) and (option := re.search(r"keyword argument ('\w+')", str(error))):
        return Diagnosis(f"the store has no option {option[1]}")
    if "Credential" in kind:
        cause = f'there are no usable keys ({kind}); public data needs {{"anon": True}}'
        return Diagnosis(cause, errno.EACCES)

    cause = f"the request failed with {kind}"
    if isinstance(chain[-1], ConnectionRefusedError):
        cause += ": the connection was refused"
    is_lasting = isinstance(error, TypeError | ValueError | LookupError | NotImplementedError)
    return Diagnosis(cause, transient=not is_lasting)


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
    for link in _causes(error):
        if found := _status(link):
            return found
    return None, ""


def pause_asked_for(error: Exception) -> float:
    """Return the seconds in the reply's Retry-After header, which may also hold a date."""
    from email.utils import parsedate_to_datetime  # slow to import, and local files never need it

    for link in _causes(error):
        headers = getattr(link, "headers", None) or {}
        response = getattr(link, "response", None)
        if isinstance(response, dict):  # botocore's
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
    status = getattr(error, "status", None)
    code = ""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = str(response.get("Error", {}).get("Code") or "")
    if not isinstance(status, int) or status < 300:
        return None
    if not code.isalpha():
        return status, ""
    return status, f", {code}"
