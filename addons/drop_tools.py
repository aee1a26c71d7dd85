"""Keep tools from the model and off the bill: `--addon drop-tools --set 'drop-tools.names=Workflow,mcp__docs__*'`."""

from fnmatch import fnmatchcase
from typing import Any

from gateway.addon import Block, Call, UserError


class DropTools:
    def configure(self, options: dict[str, Any]) -> None:
        names = options.pop("names", None)
        names = names.split(",") if isinstance(names, str) else names
        if options or not isinstance(names, list) or not names:
            raise UserError("it takes one option, the tools to drop: --set drop-tools.names=NAME,GLOB")
        self.globs = [str(name).strip() for name in names]

    def request(self, call: Call) -> None:
        call.drop_tools(self.unwanted)

    def unwanted(self, tool: Block) -> bool:
        names = [tool.label, f"{tool.namespace}__{tool.label}"] if tool.namespace else [tool.label]
        return bool(tool.label) and any(fnmatchcase(name, glob) for name in names for glob in self.globs)


addon = DropTools()
