"""Variants of a clean file: as editors and spreadsheets save it, and with random corruption."""

import csv
import io
import re

from hypothesis import strategies as st


def _quote_cells(text):
    file = io.StringIO()
    csv.writer(file, quoting=csv.QUOTE_ALL).writerows(csv.reader(text.splitlines()))
    return file.getvalue()


def _map_lines(transform):
    return lambda text: "".join(f"{transform(line)}\n" for line in text.splitlines())


def _to_german_locale(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


TEXT_VARIANTS = {
    "semicolons and decimal commas": _to_german_locale,
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n \n,\n"),
    "title": lambda text: 'Cameras, "week" 3\n\n' + text,
    "spaces": lambda text: text.replace(",", " , "),
    "quoted": _quote_cells,
    "no last newline": str.rstrip,
    "other columns": _map_lines(lambda line: f"x,{line},"),
    "columns reversed": _map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "frames as floats": lambda text: re.sub(r"(?<=,)(\d+)(?=,)", r"\1.0", text),
    "all of Excel": lambda text: "\ufeffsep=;\r\n" + _to_german_locale(text.title()).replace("\n", "\r\n;;;\r\n"),
}

_MUTATION_TOKENS = [
    *(bytes([byte]) for byte in b",;\t|\"\n\r -.e0/\\[]{}:'\x00\xff"),
    b"nan",
    b"1e99",
    b"9" * 30,
    b"-1",
    b"null",
]


@st.composite
def mutate_content(draw, *originals):
    """Draw one of `originals` with a few byte ranges replaced, mostly by tokens that are significant to a parser."""
    content = draw(st.sampled_from(originals))
    content = content.encode() if isinstance(content, str) else content
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        replacement = draw(
            st.sampled_from(_MUTATION_TOKENS) | st.binary(max_size=3) | st.text(max_size=2).map(str.encode)
        )
        content = content[:start] + replacement + content[start + draw(st.integers(0, 4)) :]
    return content
