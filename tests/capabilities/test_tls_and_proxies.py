"""Servers behind TLS and behind proxies, all on loopback."""

import asyncio
import contextlib
import datetime
import hashlib
import ipaddress
import os
import ssl
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from onceward.capabilities.transports.http import connector
from onceward.policy.replies import NeverSent
from support.sites import Script, call, listener, reached
from support.wire import until

PROXY_CREDENTIAL = b"basic bwu6chc="  # me:pw, in lower case like the heads that the proxy keeps


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    connector._tls_context.cache_clear()
    yield
    connector._tls_context.cache_clear()


@pytest.fixture
def remote(monkeypatch):
    """Treat loopback like any other address, so that the proxy variables apply to it."""
    monkeypatch.setattr(connector, "is_loopback", lambda host: False)


@pytest.fixture
def certificate(tmp_path):
    """The file of a self-signed certificate for 127.0.0.1, named as SSL_CERT_DIR needs, and a server's context."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    # OpenSSL finds a certificate in a folder by the hash of its subject, without the subject's outer two bytes.
    subject_hash = hashlib.sha1(name.public_bytes()[2:]).digest()[3::-1].hex()
    path = tmp_path / f"{subject_hash}.0"
    path.write_bytes(signed.public_bytes(pem) + private_key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return path, context


async def copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


@contextlib.asynccontextmanager
async def proxy_to(site, *, tls=None, refusal=None):
    """Run a proxy that leads only to `site`. Yield its URL, and the first request head of each of its connections."""
    heads = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
            head = await reader.readuntil(b"\r\n\r\n")
            heads.append(head.lower())
            if refusal is not None:
                writer.write(refusal)
                return
            site_reader, site_writer = await asyncio.open_connection("127.0.0.1", site.port)
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                site_writer.write(head)
            await asyncio.gather(copy(reader, site_writer), copy(site_reader, writer))

    with contextlib.closing(await asyncio.start_server(serve, sock=listener(), ssl=tls)) as server:
        yield f"http{'s' if tls else ''}://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def why_unreachable(site):
    async with reached(site.url + "?key=secret", up=False) as server:
        await until(lambda: server.failure)
        reply = await call(server)
    assert isinstance(reply, NeverSent) and not site.exchanges
    assert "secret" not in reply.reason and "pw" not in reply.reason
    return reply.reason


async def test_a_certificate_of_an_unknown_authority_is_refused(certificate):
    async with Script(tls=certificate[1]) as site:
        assert "certificate is not trusted" in await why_unreachable(site)


async def test_a_trusted_certificate_for_another_name_is_refused(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    async with Script(tls=certificate[1]) as site:
        site.url = site.url.replace("127.0.0.1", "localhost")
        assert "Hostname mismatch" in await why_unreachable(site)


async def test_a_missing_file_of_authorities_is_named(certificate, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    async with Script(tls=certificate[1]) as site:
        assert "SSL_CERT_FILE" in await why_unreachable(site)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
async def test_a_custom_authority_is_trusted_and_its_connection_is_reused(certificate, monkeypatch, variable):
    path, context = certificate
    monkeypatch.setenv(variable, str(path if variable == "SSL_CERT_FILE" else path.parent))
    monkeypatch.setattr(connector, "_MAX_IDLE", 60)
    async with Script(tls=context) as site, reached(site.url, era="stateless") as server:
        assert [(await call(server)).text for _ in range(3)] == ["done"] * 3
        assert len(site.writers) == 1


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
async def test_a_plain_request_goes_to_the_proxy_with_its_whole_url(remote, monkeypatch, variable):
    async with Script() as site, proxy_to(site) as (proxy_url, heads):
        monkeypatch.setenv(variable, proxy_url)
        async with reached(site.url.replace("//", "//user:word@")) as server:
            assert (await call(server)).text == "done"
    assert [exchange.target for exchange in site.calls] == [site.url]
    assert heads and all(b"proxy-authorization: " + PROXY_CREDENTIAL in head for head in heads)
    assert site.calls[0].headers["authorization"] == "Basic dXNlcjp3b3Jk"


@pytest.mark.parametrize("proxy_uses_tls", [False, True])
async def test_a_tunnel_shows_neither_side_the_others_credentials(remote, certificate, monkeypatch, proxy_uses_tls):
    path, context = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setattr(connector, "_MAX_IDLE", 60)
    async with Script(tls=context) as site, proxy_to(site, tls=context if proxy_uses_tls else None) as (url, heads):
        monkeypatch.setenv("HTTPS_PROXY", url)
        headers = {"Authorization": "Bearer secret", "X-Key": "secret"}
        async with reached(site.url, era="stateless", headers=headers) as server:
            assert [(await call(server)).text for _ in range(3)] == ["done"] * 3
    [head] = heads
    assert head.startswith(b"connect 127.0.0.1:%d " % site.port)
    assert PROXY_CREDENTIAL in head and b"secret" not in head
    assert len(site.calls) == 3 and not any("proxy-authorization" in exchange.headers for exchange in site.exchanges)


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n", "refused a tunnel (HTTP 407)"), (b"", "the proxy hung up")],
)
async def test_a_proxy_that_gives_no_tunnel_means_never_sent(remote, certificate, monkeypatch, refusal, reason):
    async with Script(tls=certificate[1]) as site, proxy_to(site, refusal=refusal) as (proxy_url, _):
        monkeypatch.setenv("HTTPS_PROXY", proxy_url)
        assert reason in await why_unreachable(site)


@pytest.mark.parametrize("why", ["loopback", "NO_PROXY", "another scheme"])
async def test_the_proxy_is_left_out(request, monkeypatch, why):
    if why != "loopback":
        request.getfixturevalue("remote")
    async with Script() as site, proxy_to(site) as (proxy_url, heads):
        monkeypatch.setenv("HTTPS_PROXY" if why == "another scheme" else "HTTP_PROXY", proxy_url)
        if why == "NO_PROXY":
            monkeypatch.setenv("NO_PROXY", f"other.example,{urlsplit(site.url).hostname}")
        async with reached(site.url) as server:
            assert (await call(server)).text == "done"
    assert not heads


async def test_a_socks_proxy_is_refused_by_name(remote, monkeypatch):
    async with Script() as site:
        monkeypatch.setenv("ALL_PROXY", f"socks5://me:pw@127.0.0.1:{site.port}")
        assert "a socks5 proxy is not supported" in await why_unreachable(site)
