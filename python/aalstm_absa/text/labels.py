"""A label's one spelling."""

import re
import unicodedata
from decimal import Decimal

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")  # not "none", which some sets use as a label
NUMBER = re.compile(r"[+-]?(\d{1,14}([.,]\d{0,24})?|\.\d{1,24})(e[+-]?\d{1,2})?", re.ASCII)


def label_name(label: str) -> str:
    """Lower case, and with a number in its shortest form: "1.0" and "1e+00" are "1"."""
    label = " ".join(unicodedata.normalize("NFKC", label).lower().split())
    if NUMBER.fullmatch(number := label.replace("\N{MINUS SIGN}", "-")):
        return f"{Decimal(number.replace(',', '.')).normalize() + 0:f}"
    return "" if label in MISSING else label
