"""The parts of a URL, and how to show one without its secrets, even if it is mistyped."""

import errno
import os
import re
from urllib.parse import unquote

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")
_NEXT_IN_CHAIN = re.compile(r"(::(?=[\w+.-]+:/))")
# The second form is a password with an unescaped "/" or "?", which no port looks like.
_USER = re.compile(r"(?<=://)(?:[^/?]*@|[^/?:\[]*:(?!\d*(?:[/?:]|$)).*@)")
# What is left of a scheme after pathlib, a shell or a slip of the hand.
_DAMAGED_SCHEME = re.compile(r"(?<![\w+.-])(?:[a-z][\w+.-]+:[/\\]+|https?(?::|[/\\]{2,}))", re.IGNORECASE)
_USER_WITHOUT_SCHEME = re.compile(r"[^/\\:]*:(?!:).*@", re.DOTALL)
_PARAMETERS = re.compile(r"[?&#][\w.-]+=.*", re.DOTALL)
_TOKEN_IN_FRAGMENT = re.compile(r"#\w*token=.*", re.IGNORECASE)
_COMMON_SCHEME = re.compile(r"(?:^\W*|[/:])(?:https?|s?ftp|s3|gc?s|az|abfss?):[/\\]", re.IGNORECASE)


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None and not os.path.exists(source)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def split_query(url: str) -> tuple[str, str]:
    """Part a URL before its query string. Off the web, a question mark may also be a wildcard."""
    mark = re.search(r"\?" if is_web(url) else r"\?[\w.-]+=", url)
    if not mark:
        return url, ""
    return url[: mark.start()], url[mark.start() :]


def without_secrets(url: str) -> str:
    """Return a URL, or a chain of them, without user names, passwords and query strings.

    What is no URL may be a mangled one, and loses all that could be such a part.
    """
    if not _URL.match(url):
        return _mangled_without_secrets(url)
    return "".join(map(_link_without_secrets, _NEXT_IN_CHAIN.split(url)))


def _link_without_secrets(link: str) -> str:
    if not _URL.match(link):
        return _mangled_without_secrets(link)
    link = _USER.sub("", link)
    if is_web(link.lower()):
        return re.split("[?#]", link)[0]
    return _TOKEN_IN_FRAGMENT.sub("", split_query(link)[0])  # any other "#" may be part of a name


def _mangled_without_secrets(text: str) -> str:
    plain = unquote(text)
    if scheme := _DAMAGED_SCHEME.search(plain):
        start, rest = plain[: scheme.end()], plain[scheme.end() :]
        rest = _USER.sub("", f"://{rest}").removeprefix("://")
        shown = start + re.split("[?#]", rest)[0]
    else:
        shown = _USER_WITHOUT_SCHEME.sub("", plain)
    shown = _PARAMETERS.sub("", shown)
    return text if shown == plain else shown


def refuse_mangled_url(path: str, lead_in: str) -> None:
    """Raise if a path can only be a URL that is no longer one. In the message, it follows `lead_in`."""
    scheme = _COMMON_SCHEME.search(path)
    if scheme and not os.path.exists(path[: scheme.end()]):
        raise FileNotFoundError(
            errno.ENOENT,
            f"{lead_in} {without_secrets(path)!r}: this is neither a path nor a URL; give a URL as a str "
            'that starts with its scheme and "://", since pathlib and os.path drop a slash',
        )
