"""A first case to edit."""

import re
from pathlib import Path

from gateway.base.errors import UserError
from gateway.lab.experiment.services import operations


def template(phase: str) -> str:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return text.replace("PHASE", phase).replace("SERVICES", ", ".join(operations()))


def scaffold(name: str, text: str) -> Path:
    """Writes NAME.toml, and never over anything."""
    path = Path(name.removesuffix(".toml") + ".toml")
    if not re.fullmatch(r"\w[\w.-]*\.toml", path.name):
        raise UserError(f"{name!r} cannot name a case. Use letters, digits, '.', '_' and '-'.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UserError(f"{error.filename} already exists. Choose another name.") from None
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    return path
