"""Runs `arrowslit mcp` with the official client, and prints every response as JSON.

Usage: mcp_client.py MODE CALLS COMMAND...
CALLS is a JSON list of arguments for read_document. An integer `path` is an index into the document listing.
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main(mode: str, calls: str, program: str, *arguments: str) -> None:
    async with Client(StdioServerParameters(command=program, args=list(arguments)), mode=mode) as client:
        listing = await client.call_tool("list_documents", {})
        reads = []
        for call in json.loads(calls):
            if isinstance(call["path"], int):
                call["path"] = listing.structured_content["documents"][call["path"]]
            reads.append(await client.call_tool("read_document", call))
        responses = {
            "tools": (await client.list_tools()).tools,
            "contracts": await client.call_tool("list_contracts", {}),
            "listing": listing,
            "reads": reads,
        }
    print(json.dumps(responses, default=lambda result: result.model_dump(mode="json", by_alias=True)))


asyncio.run(main(*sys.argv[1:]))
