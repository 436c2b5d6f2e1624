"""An MCP server that supports only the newest protocol, returns FILE as a resource and exits only on SIGTERM.

Usage: mcp_server.py FILE
"""

import json
import signal
import sys
from pathlib import Path


def handle_sigterm(*_: object) -> None:
    Path("terminated").touch()
    sys.exit()


signal.signal(signal.SIGTERM, handle_sigterm)
cache_fields = {"ttlMs": 0, "cacheScope": "private"}
resource = {"uri": "file:///bill", "text": Path(sys.argv[1]).read_text()}
results = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **cache_fields},
    "tools/list": {"tools": [{"name": "fetch", "inputSchema": {"type": "object"}}], **cache_fields},
    "tools/call": {"content": [{"type": "text", "text": "Fetched."}, {"type": "resource", "resource": resource}]},
}
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] in results:
        response = {"result": {"resultType": "complete", **results[request["method"]]}}
    else:
        response = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
signal.pause()
