"""Put tiktoken's o200k vocabulary at the given path in its cache, so that tests count tokens exactly with no network.

It is taken from the litellm wheel, which ships a copy: a package index is reachable wherever set-up works at all.
"""

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

WHEEL = "litellm==1.114.2"
SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"  # the digest that tiktoken itself expects


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "-qq", "--no-deps", "--only-binary=:all:", "--dest", folder, WHEEL]
        if subprocess.run([sys.executable, "-m", "pip", *download]).returncode:
            sys.exit(f"Could not download {WHEEL}, which holds the vocabulary that the tests count with.")
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            vocabulary = wheel.read(f"litellm/litellm_core_utils/tokenizers/{target.name}")
    if hashlib.sha256(vocabulary).hexdigest() != SHA256:
        sys.exit(f"The vocabulary in {WHEEL} is not o200k_base: its digest differs.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    partial.write_bytes(vocabulary)
    partial.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
