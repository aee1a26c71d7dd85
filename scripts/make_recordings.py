"""Write recordings/: the demo's session in each protocol, as `gateway export --bodies` gives it."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gateway.lab.demo import MODELS, record

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    for protocol in MODELS:
        with tempfile.TemporaryDirectory() as home:
            asyncio.run(record(Path(home), protocol, label=f"demo-{protocol}"))
            command = [sys.executable, "-m", "gateway", "export", "--bodies"]
            exported = subprocess.check_output(command, env=os.environ | {"GATEWAY_HOME": home})
        (ROOT / "recordings" / f"demo-{protocol}.jsonl").write_bytes(exported)


if __name__ == "__main__":
    main()
