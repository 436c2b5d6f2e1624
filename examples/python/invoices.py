"""Reads invoices as typed records. Needs pydantic 2, and arrowslit on PATH."""

import argparse
from datetime import date
from typing import Annotated

from arrowslit import Rejected, extract, quote
from pydantic import BaseModel, Field


class Invoice(BaseModel):
    number: Annotated[int, quote(24)] = Field(description="The invoice's number, as written")
    total: Annotated[float, Field(ge=0, le=100_000, multiple_of=0.01)] | None
    due: date | None = Field(description="Null if the document gives no due date")
    bank_details_changed: bool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="+", help="files or folders")
    parser.add_argument("--model", help="an entry of models.toml, or a model for the embedded engine")
    arguments = parser.parse_args()
    for read in extract(Invoice, arguments.documents, ["--model", arguments.model] if arguments.model else []):
        # `!r` keeps a file's name or text from driving the terminal.
        if isinstance(read, Rejected):
            print(f"{read.file!r}: rejected: {read.reason!r}")
        else:
            print(f"{read.file!r}: {read.record!r}, numbered {read.quotes.get(read.record.number)!r}")


if __name__ == "__main__":
    main()
