"""Lower the output limit of every call: `--addon cap-output --set cap-output.tokens=4096`."""

from typing import Any

from gateway.addon import Call, UserError


class CapOutput:
    tokens = 8192

    def configure(self, options: dict[str, Any]) -> None:
        self.tokens = options.pop("tokens", self.tokens)
        if type(self.tokens) is not int or self.tokens < 1:
            raise UserError(f"tokens should be a whole number above zero, not {self.tokens!r}")
        if options:
            raise UserError(f"unknown option {next(iter(options))!r}; the only one is 'tokens'")

    def request(self, call: Call) -> None:
        call.cap_output(self.tokens)


addon = CapOutput()
