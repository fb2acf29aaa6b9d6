"""Posting encoded spans to the collector that the `OTEL_EXPORTER_OTLP_*` variables describe.

The SDK's exporter has no public way to send spans that are already encoded. The variables are read as it reads them.
"""

import gzip
import logging
import os
import zlib
from collections.abc import Callable

import requests
from opentelemetry.util.re import parse_env_headers
from requests.adapters import HTTPAdapter
from urllib3 import Retry

log = logging.getLogger(__name__)

_DEFAULT_ENDPOINT = "http://localhost:4318"
_DEFAULT_TIMEOUT_SECONDS = 10.0
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
# These are the statuses that OTLP calls retryable. The pauses are 0, 2 and 4 seconds, unless the collector names one.
_RETRIES = Retry(
    total=3, backoff_factor=1, status_forcelist=(429, 502, 503, 504), allowed_methods=["POST"], raise_on_status=False
)


class Collector:
    def __init__(self) -> None:
        base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or _DEFAULT_ENDPOINT
        self._url = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base.removesuffix('/')}/v1/traces"
        self._timeout = _timeout()
        self._verify = _setting("CERTIFICATE") or True
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRIES))
        self._session.headers["Content-Type"] = "application/x-protobuf"
        self._session.headers.update(parse_env_headers(_setting("HEADERS"), liberal=True))
        if certificate := _setting("CLIENT_CERTIFICATE"):
            key = _setting("CLIENT_KEY")
            self._session.cert = (certificate, key) if key else certificate
        compression = _setting("COMPRESSION").strip().lower()
        self._compress = _COMPRESSORS.get(compression)
        if self._compress:
            self._session.headers["Content-Encoding"] = compression

    def post(self, request: bytes) -> bool:
        """Return whether the collector accepted the request. This blocks."""
        body = self._compress(request) if self._compress else request
        try:
            response = self._session.post(self._url, body, timeout=self._timeout, verify=self._verify)
        except OSError as error:
            # Its message can quote the URL or a header, and either may hold a credential.
            log.warning("spans were not exported: the request to the collector failed (%s)", type(error).__name__)
            return False
        if not response.ok:
            log.warning("spans were not exported: the collector answered %d %s", response.status_code, response.reason)
        return response.ok


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _timeout() -> float:
    try:
        return float(_setting("TIMEOUT"))
    except ValueError:
        return _DEFAULT_TIMEOUT_SECONDS
