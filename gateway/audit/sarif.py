"""An audit as SARIF 2.1.0, for code-scanning services."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from gateway.audit.findings import CHECKS, Audit, AuditFinding

_LEVELS = {"high": "error", "medium": "warning", "low": "note"}


def sarif(audit: Audit) -> dict[str, Any]:
    rules = [
        {"id": check, "shortDescription": {"text": text}, "defaultConfiguration": {"level": _LEVELS[severity]}}
        for check, (severity, text) in CHECKS.items()
    ]
    notices = [{"level": "error", "message": {"text": problem}} for problem in audit.problems]
    run = {
        "tool": {"driver": {"name": "gateway audit", "rules": rules}},
        "invocations": [{"executionSuccessful": not notices, "toolExecutionNotifications": notices}],
        "results": [_result(finding) for finding in audit.ranked() + audit.unread],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: AuditFinding) -> dict[str, Any]:
    path = Path(finding.file).absolute()
    inside = path.is_relative_to(Path.cwd())
    uri = quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape") if inside else path.as_uri()
    location = {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}},
        "logicalLocations": [{"fullyQualifiedName": finding.where}],
    }
    return {
        "ruleId": finding.check,
        "level": _LEVELS[finding.severity],
        "message": {"text": f"{finding.message} {finding.fix}"},
        "locations": [location],
    }
