from hypothesis import given
from hypothesis import strategies as st

from histocaps.pipeline.tables import read_rows, write_table
from tests.support import rows


@given(st.lists(st.text("'=+-@\t\",; a1é", min_size=1), min_size=1))
def test_names_round_trip_and_never_start_a_formula(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_table(path, ("tile", "number"), [(name, -1) for name in names])
    assert read_rows(path) == [(name, "-1") for name in names]
    assert not any(row["tile"][0] in "=+-@\t" for row in rows(path))
