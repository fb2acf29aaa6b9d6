"""Measures for speed that affect the whole process, and so are taken only when the proxy is the main program."""

import gc

from pydantic import BaseModel


def tune_memory() -> None:
    # With Python's default threshold, a collection comes every few calls and takes a tenth of the proxy's time.
    gc.set_threshold(50_000)
    # glibc maps fresh pages for every large block, until it has seen a larger one freed. Allocating and freeing 8 MiB
    # once makes it reuse memory for messages up to that size.
    bytes(8 * 2**20)


def import_protocol_models() -> None:
    """Import the SDK's models so that each builds its validator when it is first used.

    The SDK has hundreds and a proxy uses a few. Building them all would take an eighth of the proxy's start.
    """
    BaseModel.model_config["defer_build"] = True
    try:
        import mcp_types.methods  # noqa: F401
    finally:
        del BaseModel.model_config["defer_build"]
