"""A script's step as a call of the harness's own tools, where its profile names one and the request offers it."""

from dataclasses import dataclass
from pathlib import Path

from gateway.harnesses.turns import ScriptTool, ScriptTools, fill
from gateway.lab.experiment.oracle import locate
from gateway.lab.experiment.steps import ScriptStep
from gateway.lab.script import Prompt
from gateway.wire.view import Block, ToolCall


@dataclass(frozen=True)
class Hands:
    tools: ScriptTools
    workspace: Path
    home: Path  # the trial's

    def call(self, prompt: Prompt, step: ScriptStep) -> ToolCall | None:
        """None where only the shell will do."""
        if path := step.read or step.write:
            tool = self.tools.read if step.read else self.tools.write
            return _use(prompt, tool, path=str(locate(path, self.workspace, self.home)), text=step.text or "")
        if step.fetch and (fetch := _use(prompt, self.tools.fetch, url=step.fetch)):
            return fetch
        return self._mcp_call(prompt, step.as_call())

    def preparing(self, step: ScriptStep) -> list[ScriptStep]:
        """What the harness wants done before this step."""
        return [ScriptStep(read=step.write)] if step.write and self.tools.reads_first else []

    def is_loading(self, block: Block) -> bool:
        """Loading a tool's schema is no step of the script."""
        return self.tools.load is not None and block.label == self.tools.load.name

    def _mcp_call(self, prompt: Prompt, step: ScriptStep) -> ToolCall | None:
        if not step.call or not self.tools.mcp:
            return None
        service, _, operation = step.call.partition(".")
        name = fill(self.tools.mcp, {"name": service, "tool": operation})
        if _is_offered(prompt, name):
            return ToolCall("", name, dict(step.with_))
        is_deferred = any(name in block.text for block in prompt.blocks)
        was_asked_for = any(self.is_loading(block) and name in block.text for block in prompt.of_kind("tool_call"))
        return _use(prompt, self.tools.load, tool=name) if is_deferred and not was_asked_for else None


def _use(prompt: Prompt, spec: ScriptTool | None, **values: str) -> ToolCall | None:
    if spec is None or not _is_offered(prompt, spec.name):
        return None
    return ToolCall("", spec.name, {name: fill(value, values) for name, value in spec.arguments.items()})


def _is_offered(prompt: Prompt, name: str) -> bool:
    return any(block.label == name for block in prompt.of_kind("tool"))
