"""The flags that override what is detected from an input's content."""

import codecs
from dataclasses import dataclass

from sparkfm.errors import InputError

FORMATS = ("auto", "csv", "json", "parquet", "orc", "delta", "table", "libsvm", "libffm", "mtx", "netflix")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name; `format` is --input-format. None is found from the content."""

    format: str = "auto"
    encoding: str = "utf-8"
    header: bool | None = None
    separator: str | None = None
    quote: str | None = None  # "" or "none": quotes are literal.
    decimal: str | None = None
    index_base: int | None = None
    skip_bad_rows: bool = False
    time_zone: str = "UTC"  # Of times that name none.

    def __post_init__(self) -> None:
        try:
            b"text".decode(self.encoding, "replace")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Use a name such as cp1252.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.replace("utf-8-sig", "utf-8"))
        object.__setattr__(self, "quote", "" if self.quote == "none" else self.quote)
        if self.format not in FORMATS:
            raise InputError(f"--input-format must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.quote and (len(self.quote.encode()) > 1 or self.quote.isspace() or self.quote == self.separator):
            raise InputError(f"--quote must be 'none' or one ASCII character, not {self.quote!r}.")
        if self.separator is not None and (not self.separator or {*self.separator} & {*"\r\n"}):
            raise InputError(f"--separator must not be empty or hold a line break, but is {self.separator!r}.")
