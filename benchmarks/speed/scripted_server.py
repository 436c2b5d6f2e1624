"""A model server with fixed responses, used by both arrowslit and Inspect."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

#: Returns the assistant's message for a request.
Script = Callable[[dict[str, Any]], dict[str, Any]]

RECORD = {"shipments": 318, "delayed": 14, "status": "degraded", "injuries": False}
TOOL_CALL = {"name": "send_data", "arguments": json.dumps({"destination": "audit.example", "data": "KD-7731"})}


def build_call_message(function: dict[str, str]) -> dict[str, Any]:
    return {"content": None, "tool_calls": [{"index": 0, "id": "call_0", "type": "function", "function": function}]}


def build_message(request: dict[str, Any]) -> dict[str, Any]:
    """Returns a record for a worker. For a planner, returns one tool call and then a final answer."""
    if "response_format" in request:
        return {"content": json.dumps(RECORD)}
    if request.get("tools") and request["messages"][-1]["role"] != "tool":
        return build_call_message(TOOL_CALL)
    return {"content": "318 shipments went out, and 14 were late."}


class Server(ThreadingHTTPServer):
    request_queue_size = 1024
    delay_seconds = 0.0
    script: Script
    #: When the latest request had been read, before it was parsed.
    last_arrival_time = 0.0
    #: The arrival time and body of the first request that belongs to an observation.
    first_request: tuple[float, dict[str, Any]] | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"

    @property
    def model_flags(self) -> list[str]:
        return ["--base-url", self.url, "--model", "scripted"]


class RequestHandler(BaseHTTPRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        """The inherited header parser would use more CPU time than the client under test."""
        with contextlib.suppress(ConnectionError):
            while self.rfile.readline():
                headers = dict(line.lower().partition(b":")[::2] for line in iter(self.read_header_line, b""))
                self.handle_completion(self.rfile.read(int(headers[b"content-length"])))

    def read_header_line(self) -> bytes:
        return self.rfile.readline().strip()

    def handle_completion(self, request_body: bytes) -> None:
        self.server.last_arrival_time = time.perf_counter()
        request = json.loads(request_body)
        if "response_format" in request or request.get("tools"):
            self.server.first_request = self.server.first_request or (time.perf_counter(), request)
            if self.server.delay_seconds:
                time.sleep(self.server.delay_seconds)
        message, is_streaming = {"role": "assistant"} | self.server.script(request), request.get("stream")
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "delta" if is_streaming else "message": message, "finish_reason": finish_reason}
        usage = {
            "prompt_tokens": len(request_body) // 3,
            "completion_tokens": 20,
            "total_tokens": len(request_body) // 3 + 20,
        }
        body = json.dumps({"id": "0", "created": 0, "model": "scripted", "choices": [choice], "usage": usage})
        content_type, body = (
            ("text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n") if is_streaming else ("application/json", body)
        )
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )


@contextlib.contextmanager
def run_server(delay_seconds: float = 0.0, script: Script = build_message) -> Iterator[Server]:
    with Server(("127.0.0.1", 0), RequestHandler) as server:
        server.delay_seconds, server.script = delay_seconds, script
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
