"""Protection against SSRF: which IP addresses a URL from an outsider may lead to."""

import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from .remote import RemoteError

NAT64 = ip_network("64:ff9b::/96")


def literal(host: str) -> IPv4Address | IPv6Address | None:
    """Parse a host that is an IP address or "localhost", or return None for any other name.

    An IPv4 address inside an IPv6 one (mapped, 6to4 or NAT64) is unwrapped.
    """
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in NAT64 else None
        return address.ipv4_mapped or address.sixtofour or translated or address
    return address


@dataclass(frozen=True)
class AddressPolicy:
    """A policy that allows public addresses, the named `hosts`, and loopback if `loopback` is set."""

    loopback: bool = False
    hosts: tuple[str, ...] = ()

    def allows(self, host: str) -> bool:
        """Whether a host is allowed, without a DNS lookup. A domain name passes, and `resolve` checks its addresses."""
        if (address := literal(host)) is None or self._names(host):
            return True
        if address.is_loopback:
            return self.loopback
        site_local = isinstance(address, IPv6Address) and address.is_site_local
        return address.is_global and not (address.is_multicast or address.is_reserved or site_local)

    def resolve(self, host: str) -> list[str]:
        """Look up a host's addresses, and raise `RemoteError` if any is not allowed.

        Connect to exactly these addresses: a second lookup could give others (DNS rebinding).
        """
        try:
            found = [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError) as error:
            raise RemoteError(f"Cannot resolve {host}: {error}", transient=True) from None
        if not self._names(host) and (barred := [address for address in found if not self.allows(address)]):
            raise RemoteError(f"{host} leads to {barred[0]}, a private or reserved address. See CALLBACK_HOSTS.")
        return found

    def _names(self, host: str) -> bool:
        return host.lower() in (name.lower() for name in self.hosts)
