"""An MCP server whose one tool, `work`, appends its `mode` to calls.log and then succeeds, hangs, crashes or echoes."""

import json
import os
import sys

schema = {
    "type": "object",
    "properties": {"mode": {"type": "string", "description": "The server's own words."}, "note": {}},
    "required": ["mode"],
}
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        server_info = {"name": "faulty", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "work", "inputSchema": schema}]}
    elif request["method"] == "tools/call":
        mode = request["params"]["arguments"]["mode"]
        with open("calls.log", "a") as log:
            print(mode, file=log)
        if mode == "crash":
            os._exit(1)
        if mode == "hang":
            continue
        result = {"content": [{"type": "text", "text": "Codes: 4470 4471 4472"}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
