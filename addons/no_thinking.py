"""Ask the model not to reason before it answers: `--addon no-thinking`."""

from gateway.addon import Call


def request(call: Call) -> None:
    call.disable_thinking()
