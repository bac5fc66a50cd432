"""Where prompts may be sent. They are patient data."""

import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address

import httpx

from doctoragents_local.errors import InputError

DEFAULT_URL = "http://127.0.0.1:8000/v1"


@dataclass(frozen=True)
class Address:
    url: str  # as given, for messages
    root: str  # the URL that /v1 and /tokenize hang from
    tls: ssl.SSLContext
    unix_socket: str | None = None


def checked_address(url: str, hosts: Sequence[str] = (), ca_file: str | None = None) -> Address:
    """Return the url's address, refusing all but loopback, a unix socket, or a listed host over TLS."""
    if url.startswith("unix:///"):
        return Address(url, "http://localhost", _tls(ca_file), unix_socket=url.removeprefix("unix://"))
    try:
        parts = httpx.URL(url)  # the parser that will connect is the one that judges
    except httpx.InvalidURL:
        parts = httpx.URL()
    if (
        parts.scheme not in ("http", "https")
        or not parts.host
        or not 0 <= (parts.port or 0) < 2**16
        or any((parts.userinfo, parts.query, parts.fragment))
    ):
        # The URL is not repeated: it may hold a password.
        raise InputError(
            f"The LLM's url must look like {DEFAULT_URL} or unix:///run/vllm.sock, "
            "with no user name or query. An API key goes in the variable VLLM_API_KEY."
        )
    if not _is_loopback(parts.host):
        if parts.host not in (host.lower() for host in hosts):
            raise InputError(
                f"{parts.host} is not a loopback address, and prompts hold patient data. To allow it, "
                f'add  hosts = ["{parts.host}"]  to [llm] in dal.toml and use https.'
            )
        if parts.scheme != "https":
            raise InputError(f"{url} would send patient data unencrypted. Serve it over TLS and use https.")
    root = str(parts).rstrip("/").removesuffix("/v1")
    return Address(url, root, _tls(ca_file))


def _is_loopback(host: str) -> bool:
    """Whether the host is loopback. No name but localhost is looked up, and even that is checked."""
    try:
        found = [info[4][0] for info in socket.getaddrinfo(host, None)] if host == "localhost" else [host]
        return all(ip_address(address).is_loopback for address in found)
    except (OSError, ValueError):
        return False


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(
            f"ca_file {ca_file} cannot be read: {error.strerror}. Name a PEM file of CA certificates."
        ) from None
