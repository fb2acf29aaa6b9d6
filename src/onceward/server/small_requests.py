"""Reading the small bodies that carry operators' decisions, and saying what is wrong with one."""

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from onceward.common.values import visible

_MAX_PROBLEMS_NAMED = 5


async def read_body(request: Request, max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(413, f"This request may have at most {max_bytes:,} bytes, so nothing was changed.")
    return bytes(body)


def invalid(error: ValidationError) -> HTTPException:
    """Return a 400 that names the faulty fields. It quotes no value, since one may be a secret."""
    problems = []
    for problem in error.errors()[:_MAX_PROBLEMS_NAMED]:
        field = ".".join(map(str, problem["loc"])) or "the body"
        problems.append(f"{visible(field, 100)}: {problem['msg']}")
    return HTTPException(400, f"Nothing was changed. {'; '.join(problems)}.")
