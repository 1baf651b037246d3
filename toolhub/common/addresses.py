"""Restricts the network addresses of outbound requests, to prevent SSRF."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from django.utils.translation import gettext as _

from toolhub.common.errors import ToolhubError

# Cloud metadata services that serve credentials at addresses that are not link-local.
_METADATA_SERVICES = frozenset(map(ip_address, ["100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fd20:ce::254"]))
_NAT64 = ip_network("64:ff9b::/96")


class AddressRejected(ToolhubError):
    pass


def check_address(address: str, *, allow_private: bool) -> None:
    """Raise AddressRejected unless `address` is allowed. It must be a resolved IP address, not a host name."""
    ip = _unwrap_ipv4(ip_address(address))
    if ip.is_link_local or ip.is_multicast or ip.is_unspecified or ip in _METADATA_SERVICES:
        raise AddressRejected(_("Link-local, multicast and cloud metadata addresses are never allowed."))
    if not ip.is_global and not allow_private:
        raise AddressRejected(
            _("This is a private address. To use it, allow private addresses (allow_private_network).")
        )


def connect_to_allowed_address(host: str, port: int, *, allow_private: bool, timeout_s: float) -> socket.socket:
    """Resolve `host` once and connect by IP address, so that DNS rebinding cannot bypass `check_address`."""
    addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    for address in addresses:
        check_address(address, allow_private=allow_private)
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, port), timeout_s)
    return socket.create_connection((addresses[-1], port), timeout_s)


def get_host_rejection_reason(host: str, *, allow_private: bool) -> str:
    """Return why `host` would be rejected, or "". It does no DNS lookup, and is used to validate user input."""
    try:
        check_address("127.0.0.1" if host == "localhost" else host, allow_private=allow_private)
    except AddressRejected as rejection:
        return str(rejection)
    except ValueError:
        pass  # A host name, which is resolved and checked on each connection.
    return ""


def _unwrap_ipv4(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip
