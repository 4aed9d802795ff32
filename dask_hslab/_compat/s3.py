"""A request to S3 whose whole reply is seen."""

from typing import Any


async def get_object(filesystem: Any, **request: Any) -> dict[str, Any]:
    """Return botocore's reply, with its headers. The public coroutines of s3fs give only the body."""
    reply: dict[str, Any] = await filesystem._call_s3("get_object", filesystem.kwargs, **request)
    return reply
