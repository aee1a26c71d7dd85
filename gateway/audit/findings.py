"""What an audit yields."""

from dataclasses import dataclass, field

SEVERITIES = ("high", "medium", "low")
CHECKS = {
    "bypass": ("high", "A setting turns approval off."),
    "unpinned": ("high", "A server is fetched with no exact version or digest."),
    "secret": ("high", "A credential is written in the file."),
    "plaintext": ("high", "An endpoint off loopback is not encrypted."),
    "command": ("high", "A command that runs unasked runs downloaded code, or the default policy denies it."),
    "invisible": ("high", "Instructions hold characters that a model reads and a person does not see."),
    "sensitive": ("medium", "A command that runs unasked is one that the default policy asks about."),
    "unread": ("medium", "Something could not be read or understood, so it was not checked."),
    "broad": ("medium", "A rule allows any command, any URL or a whole server."),
    "env-readable": ("low", "No rule denies reading .env."),
    "all-tools": ("low", "A server has no tool allow-list."),
    "unused": ("low", "An allowed tool was never used."),
    "unrouted": ("low", "A server never passed through the gateway."),
}


@dataclass(frozen=True)
class KeyLocation:
    file: str
    where: str  # the dotted key
    line: int


@dataclass(frozen=True)
class AuditFinding:
    severity: str
    check: str
    file: str
    where: str
    message: str
    line: int
    fix: str

    @classmethod
    def at(cls, place: KeyLocation, check: str, message: str, fix: str) -> "AuditFinding":
        return cls(CHECKS[check][0], check, place.file, place.where, message, place.line, fix)


@dataclass(frozen=True)
class Declared:
    """A server or an allowed tool, to look for in the recordings."""

    harness: str
    place: KeyLocation
    names: tuple[str, ...]  # any one counts; for tools they are globs
    server: str = ""  # set where the names are one server's own
    mcp_name: str = "{tool}"  # what the harness calls a server's tool


@dataclass
class Audit:
    findings: list[AuditFinding] = field(default_factory=list)
    servers: list[Declared] = field(default_factory=list)
    tools: list[Declared] = field(default_factory=list)
    # Sets that keep their order.
    _files: dict[str, None] = field(default_factory=dict)
    _unread: dict[AuditFinding, None] = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        return list(self._files)

    @property
    def unread(self) -> list[AuditFinding]:
        return list(self._unread)

    @property
    def problems(self) -> list[str]:
        """What could not be read or understood."""
        return [finding.message for finding in self.unread]

    def note_read(self, path: object) -> None:
        self._files[str(path)] = None

    def skip(self, place: KeyLocation, message: str) -> None:
        self._unread[AuditFinding.at(place, "unread", message, "Correct it, or check it yourself.")] = None

    def skip_file(self, path: object, message: str) -> None:
        self.skip(KeyLocation(str(path), "", 1), message)

    def ranked(self) -> list[AuditFinding]:
        unique = dict.fromkeys(self.findings)
        return sorted(unique, key=lambda finding: (SEVERITIES.index(finding.severity), finding.file, finding.line))

    def status(self) -> int:
        """The exit status."""
        severities = {finding.severity for finding in self.findings}
        if self.problems:
            return 3
        if "high" in severities:
            return 2
        return 1 if "medium" in severities else 0
