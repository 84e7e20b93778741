import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from tests.commands import run_cli
from tests.factories.runs import write_run
from vadscore.scores.csv_output import escape_formula, unescape_formula


def test_table_with_formula_as_name_escapes_it(tmp_path):
    write_run(tmp_path, {"=1+1": [0.5], 'a,"b"': [0.25, 0.75]}, frames={'a,"b"': 20})
    rows = list(csv.reader(io.StringIO(run_cli("table", tmp_path, "--readout", "gen").stdout)))
    assert rows[0] == ["video", "start", "end", "score"]
    assert rows[1:] == [["'=1+1", "0", "16", "0.0"], ['a,"b"', "0", "16", "0.0"], ['a,"b"', "16", "20", "1.0"]]


@given(st.text("'=+-@a\t"))
def test_unescape_formula_inverts_escape_formula(text):
    assert unescape_formula(escape_formula(text)) == text
    assert not escape_formula(text).startswith(tuple("=+-@\t"))
