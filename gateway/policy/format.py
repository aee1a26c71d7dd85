"""What a policy file may hold."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gateway.base.userfiles import Strict
from gateway.policy.egress import HostPattern

Host = Annotated[str, AfterValidator(lambda text: HostPattern.parse(text).text)]


class Egress(Strict):
    default: Literal["allow", "deny"] | None = None
    allow: list[Host] = Field(default=[])
    deny: list[Host] = Field(default=[])


class PolicyFile(Strict):
    version: Literal[1] = 1
    include: list[str] = Field(default=[])
    egress: Egress = Egress()
