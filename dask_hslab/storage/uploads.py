"""Putting a local file into a remote store, so that the object is the old one or the whole new one."""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .failures import BadReply, status_of
from .transport import Changed

_PART = 32 * 2**20
_MOST_PARTS = 10_000
_STEP = 8 * 2**20
_CONDITION_FAILED = (409, 412)
_NOT_IMPLEMENTED = 501

_ENCRYPTION = ("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
_DESCRIPTION = (
    "CacheControl",
    "ContentDisposition",
    "ContentLanguage",
    "ContentType",
    "Metadata",
    "StorageClass",
    "WebsiteRedirectLocation",
)


class Upload(ABC):
    """The upload of the local file `path`.

    `check` raises Changed unless the object is the expected one. It is None if any object may be replaced.
    """

    def __init__(self, filesystem: Any, key: str, path: str, check: Callable[[], None] | None) -> None:
        self._filesystem, self._key, self._path, self._check = filesystem, key, path, check
        self.may_have_landed = False  # after a failure: whether the store may have taken it all the same

    @abstractmethod
    def send(self) -> None:
        """Make one attempt."""

    def _hidden_key(self, ending: str) -> str:
        folder, name = posixpath.split(self._key)
        return posixpath.join(folder, f".{name}.{uuid.uuid4().hex[:12]}.{ending}")

    def _discard(self, key: str) -> None:
        with suppress(Exception):
            self._filesystem.rm_file(key)

    @contextmanager
    def _checked_alone(self) -> Iterator[None]:
        """Check the object in a store that cannot do so in one step with the change.

        Each writer leaves a marker before it looks for those of others, so of two at least one gives up.
        """
        if self._check is None:
            yield
            return
        marker = self._hidden_key("lock")
        try:
            with self._filesystem.open(marker, "wb") as file:
                file.write(b"\n")
            self._refuse_rivals(marker)
            self._check()
            yield
        finally:
            self._discard(marker)

    def _refuse_rivals(self, marker: str) -> None:
        folder, own = posixpath.split(marker)
        stem = own.rsplit(".", 2)[0]
        self._filesystem.invalidate_cache(folder)
        try:
            names = [posixpath.basename(key) for key in self._filesystem.ls(folder, detail=False)]
        except FileNotFoundError:
            return
        for name in names:
            if name != own and name.rsplit(".", 2)[::2] == [stem, "lock"]:
                cause = f"another program is writing it; if that one was killed, delete {name!r} beside it"
                raise BadReply(cause, transient=False)


class StagedUpload(Upload):
    """For any store. Some empty an object when it is opened, and some keep what they have when it is closed.

    So the bytes go to a hidden object, which is then moved.
    """

    def send(self) -> None:
        staged = self._hidden_key("tmp")
        try:
            self._write(staged)
            with self._checked_alone():
                self.may_have_landed = True
                if self._move(staged):
                    return
                self._write(self._key, autocommit=False).commit()
        except BaseException:
            self._discard(staged)
            raise
        self._discard(staged)

    def _write(self, key: str, autocommit: bool = True) -> Any:
        """Unlike `put_file`, this stops at Ctrl-C. Return the closed file."""
        destination = self._filesystem.open(key, "wb", autocommit=autocommit)
        try:
            with open(self._path, "rb") as source:
                shutil.copyfileobj(source, destination, _STEP)
        except BaseException:
            with suppress(Exception):
                destination.discard()
            with suppress(AttributeError):
                destination.closed = True  # or else the collector would close it, and so commit it
            raise
        destination.close()
        return destination

    def _move(self, staged: str) -> bool:
        """Return False if the store cannot move an object, or not onto another. It may then commit one."""
        try:
            self._filesystem.mv(staged, self._key)
        except NotImplementedError:
            return False
        except OSError as error:
            if error.errno == errno.EEXIST:  # as SMB says
                return False
            raise
        if self._filesystem.exists(staged):  # HDFS does not say when it has refused
            raise BadReply("the store does not move an object onto another", transient=False)
        return True


class S3Upload(Upload):
    """An upload in parts, which S3 shows only when it is completed, and only if `condition` holds then."""

    def __init__(
        self,
        filesystem: Any,
        key: str,
        path: str,
        check: Callable[[], None] | None,
        condition: dict[str, str],
    ) -> None:
        super().__init__(filesystem, key, path, check)
        self._condition = condition
        bucket, name, _ = filesystem.split_path(key)
        self._place = {"Bucket": bucket, "Key": name}

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._filesystem.call_s3(method, **self._place, **arguments)

    def send(self) -> None:
        started = self._call("create_multipart_upload", **self._settings_to_keep())
        number = started["UploadId"]
        try:
            parts = self._send_parts(number, started.get("ChecksumAlgorithm"))
            self._complete({"UploadId": number, "MultipartUpload": {"Parts": parts}})
        except BaseException:
            with suppress(Exception):
                self._call("abort_multipart_upload", UploadId=number)
            raise
        finally:
            self._filesystem.invalidate_cache(self._key)

    def _settings_to_keep(self) -> dict[str, Any]:
        """Return those of the old object, unless the user's options have others."""
        try:
            old = self._call("head_object")
        except (FileNotFoundError, PermissionError):  # keys that may only write are told nothing
            return {}
        given = self._filesystem.s3_additional_kwargs
        names = [name for name in _DESCRIPTION if name not in given]
        if given.keys().isdisjoint({*_ENCRYPTION, "SSECustomerKey"}):
            names += _ENCRYPTION
        return {name: old[name] for name in names if name in old}

    def _send_parts(self, number: str, checksum: str | None) -> list[dict[str, Any]]:
        size = os.path.getsize(self._path)
        length = max(_PART, -(-size // _MOST_PARTS))
        parts: list[dict[str, Any]] = []
        with open(self._path, "rb") as source:
            for position in range(1, max(-(-size // length), 1) + 1):
                reply = self._call(
                    "upload_part", UploadId=number, PartNumber=position, Body=source.read(length)
                )
                proofs = {name: reply[name] for name in ("ETag", f"Checksum{checksum}") if name in reply}
                parts.append({"PartNumber": position, **proofs})
        return parts

    def _complete(self, arguments: dict[str, Any]) -> None:
        if self._check is not None:
            self._check()  # some servers that speak S3 ignore conditions
        try:
            self._ask_to_complete(arguments | self._condition)
        except Exception as error:
            status, _ = status_of(error)
            if self._condition and status in _CONDITION_FAILED:
                raise Changed from None
            if not (self._condition and status == _NOT_IMPLEMENTED):
                raise
            with self._checked_alone():
                self._ask_to_complete(arguments)

    def _ask_to_complete(self, arguments: dict[str, Any]) -> None:
        """Go past s3fs, which would repeat the request without saying so. botocore counts its repeats."""
        from fsspec.asyn import sync

        filesystem = self._filesystem
        client = sync(filesystem.loop, filesystem.get_s3, self._place["Bucket"])
        accepted = client.meta.service_model.operation_model("CompleteMultipartUpload").input_shape.members
        options = filesystem.s3_additional_kwargs | filesystem.req_kw
        options = {name: value for name, value in options.items() if name in accepted}
        was_in_doubt, self.may_have_landed = self.may_have_landed, True
        try:
            sync(filesystem.loop, client.complete_multipart_upload, **options | self._place | arguments)
        except Exception as error:
            if _is_first_refusal(error):
                self.may_have_landed = was_in_doubt
            raise


def _is_first_refusal(error: Exception) -> bool:
    """Tell whether a request was sent once, and turned down."""
    status, _ = status_of(error)
    if status is None or (status >= 500 and status != _NOT_IMPLEMENTED):
        return False
    return not getattr(error, "response", {}).get("ResponseMetadata", {}).get("RetryAttempts")
