"""Which addresses a job's URL may reach. Pure."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from urllib.parse import urlsplit

from clipmill.settings.sources import StoreSettings

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_PORTS = {"http": 80, "https": 443}
# Public by their numbers, or in some releases of Python, but they lead to a cloud's own services.
_PLATFORM = (IPv4Network("168.63.129.16/32"), IPv4Network("192.0.0.0/24"))


def may_reach(address: IPv4Address | IPv6Address, allowed: Iterable[IPv4Network | IPv6Network]) -> bool:
    """A public address, or one in an allowed network."""
    address = _unwrapped(address)
    if any(address in network for network in allowed):
        return True
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global and address.teredo is None
    return address.is_global and not address.is_multicast and not any(address in network for network in _PLATFORM)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_store_endpoint(scheme: str, host: str, port: int | None, stores: Iterable[StoreSettings]) -> bool:
    """Whether a URL, presigned perhaps, points at a configured store or at a bucket's name under it."""
    for store in stores:
        endpoint = urlsplit(store.endpoint or "")
        if endpoint.scheme != scheme or (endpoint.port or _PORTS[scheme]) != (port or _PORTS[scheme]):
            continue
        if host == endpoint.hostname or (store.addressing == "virtual" and host.endswith(f".{endpoint.hostname}")):
            return True
    return False
