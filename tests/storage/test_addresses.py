"""The address rule, as a pure function: nothing here is contacted."""

from ipaddress import ip_address, ip_network

import pytest

from clipmill.settings.sources import StoreSettings
from clipmill.storage.addresses import is_store_endpoint, may_reach

INNER = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 192.0.0.192
224.0.0.1 255.255.255.255 :: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::
2001::1"""


@pytest.mark.parametrize("address", INNER.split())
def test_no_inner_address_is_reached_by_default(address):
    assert not may_reach(ip_address(address), [])


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_a_public_address_is_reached(address):
    assert may_reach(ip_address(address), [])


def test_an_allowed_network_opens_only_itself():
    addresses = ["10.2.3.4", "::ffff:10.2.3.4", "10.3.0.1", "::1"]
    assert [may_reach(ip_address(a), [ip_network("10.2.0.0/16")]) for a in addresses] == [True, True, False, False]


@pytest.mark.parametrize(
    ("scheme", "host", "port", "expected"),
    [
        ("http", "minio.test", 9000, True),
        ("http", "minio.test", 9001, False),
        ("http", "clips.minio.test", 9000, False),
        ("https", "clips.cos.test", None, True),
        ("https", "cos.test", 443, True),
        ("http", "cos.test", None, False),
        ("https", "notcos.test", None, False),
    ],
)
def test_a_stores_endpoint_is_its_scheme_host_and_port(scheme, host, port, expected):
    stores = [
        StoreSettings(),
        StoreSettings(endpoint="http://minio.test:9000"),
        StoreSettings(endpoint="https://cos.test", addressing="virtual"),
    ]
    assert is_store_endpoint(scheme, host, port, stores) is expected
