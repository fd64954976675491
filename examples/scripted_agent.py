"""Stands in for an agent: starts the MCP server that its arguments name, and makes two tool calls.

python scripted_agent.py s3diode mcp --hold --in ./sales --out ./answers
"""

import asyncio
import os
import sys

import mcp
from mcp.types import TextContent

CELLS = [
    "import pandas as pd; sales = pd.read_csv('s3://sales/2026-01.csv'); len(sales)",
    "sales.groupby('region')['units'].sum().to_csv('s3://answers/units.csv'); print('saved')",
]


async def main() -> None:
    # Without `env`, the client would start the server with only a few of this process's variables.
    server = mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with mcp.Client(server) as client:
        for cell in CELLS:
            print(f">>> {cell}", flush=True)
            answer = await client.call_tool("run_python", {"code": cell})
            for block in answer.content:
                if isinstance(block, TextContent):
                    print(block.text.rstrip(), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
