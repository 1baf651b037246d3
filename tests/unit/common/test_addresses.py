import pytest

from toolhub.common.addresses import AddressRejected, check_address


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "fe80::1",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "fd00:ec2::254",
        "100.100.100.200",
        "0.0.0.0",
        "224.0.0.1",
    ],
)
def test_link_local_and_metadata_addresses_are_rejected(address):
    with pytest.raises(AddressRejected, match="never"):
        check_address(address, allow_private=True)


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "::1", "10.1.2.3", "192.168.0.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.1", "2002:7f00:1::"],
)
def test_private_addresses_require_allow_private_network(address):
    check_address(address, allow_private=True)
    with pytest.raises(AddressRejected, match="allow_private_network"):
        check_address(address, allow_private=False)


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:4700::1111"])
def test_public_addresses_pass(address):
    assert check_address(address, allow_private=False) is None
