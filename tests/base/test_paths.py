import pytest

from gateway.base import paths
from gateway.base.errors import UserError


def test_a_home_under_an_unknown_user_is_refused(monkeypatch):
    monkeypatch.setenv("GATEWAY_HOME", "~nobody-at-all/state")
    with pytest.raises(UserError, match=r"GATEWAY_HOME.*~nobody-at-all"):
        paths.home()


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        paths.write_private(tmp_path / "taken", b"secret")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
