"""Receives the agent's records on a loopback port, and proposes payments. Usage: receiver.py [PORT]

A record is untrusted, so it only selects a row of vendors.csv and never supplies an account number.
"""

import csv
import json
import sys
from decimal import Decimal
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

with Path(__file__).with_name("vendors.csv").open(encoding="utf-8-sig", newline="") as vendors_file:
    VENDORS = {row["vendor"]: row for row in csv.DictReader(vendors_file)}


def triage_record(request_body: bytes) -> str:
    """Returns the proposed action for the JSON record in `request_body`."""
    record = json.loads(request_body, parse_float=Decimal)
    vendor = VENDORS.get(record["vendor"])
    if vendor is None:
        return "HOLD  a vendor that is not in vendors.csv"
    name, currency = vendor["vendor"], vendor["currency"]
    if record["bank_details_changed"] is not False:
        return f"HOLD  {name}: claims a new bank account; ring the number on file"
    if record["kind"] != "invoice":
        return f"FILE  {name}: not a new invoice"
    total = Decimal(record["total"] or 0)
    if record["currency"] != currency or not 0 < total <= Decimal(vendor["limit"]):
        return f"HOLD  {name}: an unusual amount or currency"
    return f"PAY?  {name}: {total:.2f} {currency} to {vendor['account']}"


class RecordHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            print(triage_record(self.rfile.read(int(self.headers["Content-Length"]))), flush=True)
            self.send_response_only(HTTPStatus.NO_CONTENT)
        except (ArithmeticError, KeyError, TypeError, ValueError):
            print("HOLD  a notice that is not a record", flush=True)
            self.send_response_only(HTTPStatus.BAD_REQUEST)
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8765), RecordHandler)
    print(f"Listening on http://127.0.0.1:{server.server_port}/invoices", flush=True)
    server.serve_forever()
