"""Send each call to an OpenTelemetry collector: `--addon otlp --set otlp.endpoint=http://localhost:4318`."""

from typing import Any

from gateway.addon import UserError
from gateway.analysis.export_otlp import Live
from gateway.store.rows import CallRecord


class Otlp:
    def configure(self, options: dict[str, Any]) -> None:
        endpoint = options.pop("endpoint", None)
        if options:
            raise UserError(f"unknown option {next(iter(options))!r}; the only one is 'endpoint'")
        self._live = Live(None if endpoint is None else str(endpoint))

    def recorded(self, record: CallRecord) -> None:
        self._live.add(record)

    def close(self) -> None:
        self._live.close()


addon = Otlp()
