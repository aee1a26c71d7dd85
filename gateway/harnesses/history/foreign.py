"""Reading another program's JSON file into a typed record."""

from pathlib import Path

import pydantic
from pydantic import BaseModel, ConfigDict

from gateway.base.errors import UserError
from gateway.base.userfiles import read_text


class Foreign(BaseModel):
    """The keys that we use of another program's JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=())


def load[Document: Foreign](path: Path, model: type[Document]) -> Document:
    try:
        return model.model_validate_json(read_text(path))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"Cannot read {path}: {place + ': ' if place else ''}{first['msg']}.") from None
