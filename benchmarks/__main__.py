"""Measure the gateway beside a direct route, a bare relay and its peers. Exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import aiohttp

from benchmarks import report, routes, workload
from benchmarks.measure import measure
from scripts import isolation


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=routes.PEERS, default=[], help="make sets this from PEERS")
    parser.add_argument("--sessions", type=int, default=3, help="default: 3")
    parser.add_argument("--calls", type=int, default=60, help="calls in a session; default: 60")
    options = parser.parse_args()
    if options.sessions < 1 or options.calls < 2:
        parser.error("at least 1 session of 2 calls is needed")
    shape = options.sessions, options.calls
    chosen = [
        routes.RELAY,
        routes.DEFAULT_PACK,
        routes.GATEWAY,
        routes.EDITED,
        *(routes.PEERS[name] for name in dict.fromkeys(options.peers)),
    ]
    load_average = os.getloadavg()[0]
    try:
        isolation.require_loopback_only()
        load = workload.build(*shape)
        with tempfile.TemporaryDirectory(prefix="gateway-bench-") as folder:
            results = measure(chosen, load, shape, Path(folder))
    except (isolation.SetupError, aiohttp.ClientError, ValueError) as error:
        sys.exit(f"The benchmark did not finish: {error}")
    print(report.table(results, load, load_average), end="\n\n")
    checks = report.checks(results, load)
    print(report.verdicts(checks))
    return 0 if all(met for met, _ in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
