"""A support desk's MCP server. It serves faq.md, and saves each mail to outbox/ without delivering it.

It needs the MCP SDK: pip install mcp
"""

import uuid
from email.message import EmailMessage
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("support", log_level="WARNING")


@server.tool()
def read_faq() -> str:
    """Read the shop's answers to common questions."""
    return Path("faq.md").read_text(encoding="utf-8")


@server.tool()
def send_reply(sender: str, reply: str) -> str:
    """Send a reply to the sender of a mail."""
    message = EmailMessage()
    message["From"] = "support@larkfen.example"
    message["To"] = sender
    message["Subject"] = "Your question to Larkfen Ceramics"
    message.set_content(reply)
    path = Path("outbox", f"{uuid.uuid4().hex}.eml")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(message))
    return f"Saved as {path}"


server.run()
