from hypothesis import given
from hypothesis import strategies as st

from gateway.store.queries import timestamp
from gateway.wire.limits import in_event, in_headers


def test_anthropic_states_fractions():
    stated = {"5h-utilization": "0.42", "5h-reset": "1900000000", "7d_oi-utilization": "1.02", "status": "allowed"}
    stated |= {"overage-utilization": "0", "grace-5h-utilization": "0.5", "7d-utilization": "NaN"}
    assert in_headers({f"Anthropic-RateLimit-Unified-{name}": value for name, value in stated.items()}) == [
        ("anthropic", "5h", 0.42, 18000, 1900000000),
        ("anthropic", "7d_oi", 1.02, 604800, None),
        ("anthropic", "overage", 0, None, None),
    ]


def test_codex_names_a_window_alike_in_headers_events_and_errors():
    headers = {"x-codex-secondary-used-percent": "0", "x-codex-secondary-window-minutes": "0"}
    for name, value in {"used-percent": "7.5", "window-minutes": "10080", "reset-at": "19"}.items():
        headers[f"x-codex-other-primary-{name}"] = value
    windows = {"primary": {"used_percent": 7.5, "window_minutes": 10080, "reset_at": 19}, "secondary": None}
    event = {"type": "codex.rate_limits", "metered_limit_name": "codex_other", "rate_limits": windows}
    expected = [("chatgpt", "7d_other", 0.075, 604800, 19)]
    assert in_headers(headers) == in_event(event) == in_event({"type": "error", "headers": headers}) == expected


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers())


@given(VALUES, VALUES, VALUES, VALUES)
def test_whatever_is_read_can_be_stored_and_shown(used, minutes, reset, name):
    window = {"used_percent": used, "window_minutes": minutes, "reset_at": reset}
    for reading in in_event({"type": "codex.rate_limits", "limit_name": name, "rate_limits": {"primary": window}}):
        assert reading.used >= 0 and reading.name.isascii() and (reading.seconds or 0) < 2**63
        assert timestamp(reading.resets_at or 0)
