"""An MCP server with twelve tools and instructions that have headings of their own. Its name is the argument."""

import sys

from mcp.server.mcpserver import MCPServer

name = sys.argv[1]
rules = "".join(f"- Rule {number}: quote the {name} record's number when you refer to it.\n" for number in range(14))
server = MCPServer(name, instructions=f"Use this for {name}.\n\n# Rules\n{rules}\n## Searching\n{rules}")


def find(query: str, limit: int = 10) -> str:
    return f"No {name} record matches {query}."


for subject in [
    "page",
    "author",
    "label",
    "comment",
    "link",
    "file",
    "space",
    "draft",
    "change",
    "group",
    "task",
    "note",
]:
    server.add_tool(find, f"find_{subject}", description=f"Find a {subject} in {name} by the words of its title. " * 5)
server.run()
