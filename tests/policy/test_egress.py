import pytest

from gateway.base.errors import UserError
from gateway.policy.loader import load_policy


@pytest.fixture
def egress(tmp_path):
    def load(text):
        (tmp_path / "p.toml").write_text(f"version = 1\n[egress]\n{text}")
        return load_policy([str(tmp_path / "p.toml")]).egress

    return load


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("api.example.com", 443, True),
        ("A.B.Example.COM.", 80, True),
        ("example.com", 443, False),
        ("badexample.com", 443, False),
        ("api.example.com.evil.test", 443, False),
        ("secret.example.com", 443, False),
        ("api.example.com", 25, False),
        ("git.test", 22, True),
        ("git.test", 23, False),
        ("xn--bcher-kva.test", 8001, True),
    ],
)
def test_names_and_ports_are_decided_with_no_lookup(egress, host, port, allowed):
    policy = egress(
        'default = "deny"\nallow = ["*.example.com", "git.test:22", "bücher.test:8000-8010"]\n'
        'deny = ["secret.example.com", "*:25"]'
    )
    assert policy.by_name(host, port).allowed is allowed


@pytest.mark.parametrize("host", ["127.0.0.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:127.0.0.1]", "0.0.0.0"])
def test_an_address_is_denied_in_any_spelling(egress, host):
    assert egress('deny = ["127.0.0.0/8"]').by_name(host, 80) == (False, "egress.deny 127.0.0.0/8")


def test_ranges_apply_to_resolved_addresses(egress):
    policy = egress(
        'default = "deny"\nallow = ["a.test", "192.0.2.0/24:443"]\ndeny = ["10.0.0.0/8", "fc00::/7", "no.test"]'
    )
    assert policy.by_name("a.test", 80) is None and policy.by_name("b.test", 443) is None
    assert not policy.by_name("b.test", 80).allowed and not policy.by_name("no.test", 443).allowed
    assert [policy.by_address("a.test", ip, 80).allowed for ip in ("198.51.100.1", "10.1.1.1", "fd00::1")] == [1, 0, 0]
    assert policy.by_address("b.test", "192.0.2.7", 443).allowed


def test_sealing_denies_what_is_not_listed(egress):
    policy = egress('allow = ["a.test"]')
    assert policy.by_name("b.test", 1).allowed and policy.sealed().by_name("a.test", 1).allowed
    assert "--sealed" in policy.sealed().by_name("b.test", 1).rule


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('alow = ["a"]', r"p\.toml:3: egress\.alow: unknown key\. Did you mean 'allow'"),
        ('\nallow = ["https://a.test/x"]', r"p\.toml:4: egress\.allow\[1\]: .* is a URL"),
        ('deny = ["10.0.0.0/33"]', "not an address range"),
        ('deny = ["a.test:99999"]', "port outside"),
        ('deny = ["300.1.1.1"]', "is not a host"),
        ('default = "block"', "should be 'allow' or 'deny'"),
        ('allow = "a.test"', "should be a valid list"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(egress, text, message):
    with pytest.raises(UserError, match=message):
        egress(text)


def test_includes_are_merged_and_a_cycle_is_refused(tmp_path):
    (tmp_path / "a.toml").write_text('include = ["b.toml", "builtin:private-networks"]')
    (tmp_path / "b.toml").write_text('[egress]\ndeny = ["b.test"]')
    egress = load_policy([str(tmp_path / "a.toml")]).egress
    assert not egress.by_name("b.test", 1).allowed and not egress.by_name("192.168.0.1", 1).allowed
    (tmp_path / "b.toml").write_text('\ninclude = ["a.toml"]')
    with pytest.raises(UserError, match=r"b\.toml:2: .*includes this file in turn"):
        load_policy([str(tmp_path / "a.toml")])
