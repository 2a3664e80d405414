"""Untidy text and workbooks give the clean file's result, or a message that names the fix."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.compute.memory import TooLargeError
from covtide.io.options import ReadOptions
from covtide.io.tables import large_text

VALUES = (np.random.default_rng(1).normal(size=(40, 3)) * [1, 10, 3000]).round(2)
VALUES[7, 1] = np.nan
CLEAN = pd.DataFrame(VALUES, pd.date_range("1999-12-10", periods=40, name="date"), ["Zürich", "b c", "flow"])
TEXT = CLEAN.to_csv(lineterminator="\n")
HEAD, *ROWS = TEXT.splitlines()
BARE = CLEAN.to_csv(index=False, lineterminator="\n")


@pytest.fixture(params=["line by line", "as a large file"])
def read(tmp_path, request, monkeypatch):
    if request.param == "as a large file":
        for name, value in {"_LEAST_SHARE": 0, "_END_LINES": 4, "_END_BYTES": 1}.items():
            monkeypatch.setattr(large_text, name, value)

    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ct.read(tmp_path / name, **options)

    return read


def lines(*parts):
    return "\n".join(parts) + "\n"


def spelled(spell, **options):
    return CLEAN.map(lambda value: "" if np.isnan(value) else spell(value)).to_csv(**options)


def assert_clean(frame, dated=True):
    np.testing.assert_allclose(frame, VALUES, rtol=1e-14)
    assert list(frame.columns) == list(CLEAN.columns)
    assert not dated or list(frame.index) == list(CLEAN.index)


SAME = {
    "semicolons": CLEAN.to_csv(sep=";"),
    "tabs": CLEAN.to_csv(sep="\t"),
    "pipes": CLEAN.to_csv(sep="|"),
    "spaces": CLEAN.to_csv(sep=" ", na_rep="NA"),
    "aligned": CLEAN.to_csv(sep=" ", na_rep="NA").replace(" ", "   ").replace("b   c", "b c"),
    "decimal commas": CLEAN.to_csv(sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(decimal=","),
    "spaced decimal commas": CLEAN.to_csv(sep=" ", decimal=",", na_rep="NA"),
    "thousands": spelled("{:,.2f}".format),
    "continental thousands": spelled(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")), sep=";"),
    "accounts": spelled(lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}"),
    "minus signs": TEXT.replace(",-", ",−"),
    "percentages": spelled(lambda x: f"{100 * x:.0f}%"),
    "fortran": spelled(lambda x: f"{x:.8e}".replace("e", "D")),
    "all quoted": CLEAN.to_csv(quoting=1),
    "padded": TEXT.replace(",", " , "),
    "gap words": CLEAN.to_csv(na_rep="#N/A"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r"),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "utf-16": CLEAN.to_csv(sep="\t").encode("utf-16"),
    "titles": lines("River flows, 1999 to 2000", "", "Exported,2024-05-01,,", "Rows,40,,", HEAD, *ROWS),
    "title with commas": lines("Flows, daily, three gauges, cubic metres, raw", HEAD, *ROWS),
    "comments": lines("# 3 gauges, 40 days", HEAD, *ROWS[:9], "# moved, 1,2,3", *ROWS[9:]),
    "groups above": lines(",north,north,south", HEAD, *ROWS),
    "units below": lines(HEAD, ",mm,°C,m3/s", *ROWS),
    "transform row": lines(HEAD, "Transform:,5,5,2", *ROWS, ",,,"),
    "blank rows": lines(HEAD, "", *ROWS[:5], ",,,", "  ", *ROWS[5:], "", ""),
    "footers": lines(HEAD, *ROWS, "Total,1,2,3", "", "Source: gauges, 2024", "Rows,40"),
    "unlabelled totals": lines(HEAD, *ROWS, ",1,2,3"),
    "remark in the middle": lines(HEAD, *ROWS[:20], "", "Gauge replaced,,,", *ROWS[20:]),
    "narrower second table": lines(HEAD, *ROWS, "", "date,u,v", "2001-01-01,1,2", "2001-01-02,4,5"),
    "cut off": lines(HEAD, *ROWS, "2000-01-19,1.5,2"),
    "repeated header": lines(HEAD, *ROWS[:20], HEAD, *ROWS[20:]),
    "second table": lines(HEAD, *ROWS, "", "Means", "year,u,v,w", "1999,1,2,3", "2000,4,5,6"),
    "trailing separators": lines(HEAD, *(row + "," for row in ROWS)),
    "newest first": lines(HEAD, *ROWS[::-1]),
    "row numbers": CLEAN.reset_index().to_csv(),
    "R row names": lines(HEAD, *(f'"{i + 1}",{row}' for i, row in enumerate(ROWS))),
    "date last": CLEAN.assign(date=CLEAN.index).to_csv(index=False),
    "notes over two lines": CLEAN.assign(note=["wet,\nwindy", None] * 20).to_csv(),
    "calendar columns": CLEAN.assign(year=CLEAN.index.year, month=CLEAN.index.month).to_csv(),
    "date parts": CLEAN.assign(yr=CLEAN.index.year % 100, Month=CLEAN.index.strftime("%b"), day=CLEAN.index.day).to_csv(
        index=False
    ),
    "day of year": CLEAN.assign(year=CLEAN.index.year, doy=CLEAN.index.day_of_year).to_csv(index=False),
    "serial dates": CLEAN.set_axis(pd.Index(range(36504, 36544), name="date")).to_csv(),
    "unix times": CLEAN.set_axis(pd.Index(944784000 + 86400 * np.arange(40), name="timestamp")).to_csv(),
} | {
    f"dates {spelling}": CLEAN.to_csv(date_format=spelling)
    for spelling in [
        *["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%y%m%d", "%d-%b-%y", "%B %d, %Y", "%d%b%Y"],
        *["%a, %d %b %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S"],
    ]
}


@pytest.mark.parametrize("change", SAME)
def test_an_untidy_file_gives_the_clean_result(read, change):
    assert_clean(read(SAME[change]))


UNDATED = {
    "plain": BARE,
    "transform row": BARE.replace("\n", "\nTransform:,5,5\n", 1),
    "totals": BARE + ",".join(map(str, np.nansum(VALUES, axis=0).round(2))),
    "footer": BARE + "Mean,1,2\nCopyright 2024\n",
    "dashes for units": BARE.replace("\n", "\n-,-,-\n", 1),
    "title": "Rows,40\n" + BARE,
    "index": CLEAN.reset_index(drop=True).to_csv(),
    "named counter": CLEAN.reset_index(drop=True).rename_axis("scan number").to_csv(),
    "seconds": CLEAN.set_axis(pd.Index(np.arange(40) * 0.72, name="Time (s)")).iloc[::-1].to_csv(),
    "years": CLEAN.set_axis(pd.Index(range(1950, 1990), name="Year")).iloc[::-1].to_csv(),
    "row labels": "Rows,40,,\n" + CLEAN.set_axis([f"cell{i}x" for i in range(40)]).to_csv() + "Total,1,2,3\n",
    "month and day": CLEAN.assign(month=CLEAN.index.month, day=CLEAN.index.day).to_csv(index=False),
    "subject numbers": CLEAN.assign(subject=[1, 2] * 20).to_csv(index=False),
    "numpy header": '# Zürich "b c" flow\n' + CLEAN.to_csv(sep=" ", na_rep="nan", index=False, header=False),
}


@pytest.mark.parametrize("change", UNDATED)
def test_without_dates_only_variables_become_data(read, change):
    assert_clean(read(UNDATED[change]), dated=False)


@pytest.mark.parametrize("index", [True, False])
def test_a_table_without_a_header_keeps_its_first_row(read, index):
    np.testing.assert_array_equal(read(CLEAN.to_csv(header=False, index=index)), VALUES)


@pytest.mark.parametrize("names", [[0, 1, 2], [170010, 9040, 551], [400.5, 401.0, 401.5]])
@pytest.mark.parametrize("index", [True, False])
def test_numbers_can_be_names(read, names, index):
    frame = read(CLEAN.set_axis(names, axis=1).to_csv(index=index))
    assert list(frame.columns) == list(map(str, names))
    np.testing.assert_array_equal(frame, VALUES)


def test_a_title_is_not_a_header_that_lacks_a_name(read):
    np.testing.assert_array_equal(
        read("Two gauges\n" + CLEAN.iloc[:, ::2].to_csv(header=False, index=False)), VALUES[:, ::2]
    )


@pytest.mark.parametrize("names", [["a", "b", "Total"], [3, 1, 2]])
def test_a_labelled_matrix_keeps_its_rows(read, names):
    matrix = pd.DataFrame(CLEAN.cov().to_numpy(), names, names).rename(index=str, columns=str)
    pd.testing.assert_frame_equal(read(matrix.to_csv()), matrix)


def test_variables_named_like_times_stay_variables(read):
    names = ["mean", "T", "DD", "MO", "day", "volume", "RUN", "X"]
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 12, (30, 8)), columns=names)
    assert list(read(frame.to_csv(index=False)).columns) == names
    assert list(read(frame.set_axis(CLEAN.index[:30]).to_csv()).columns) == names


def test_late_listings_and_empty_days_are_rows(read):
    late = CLEAN.copy()
    late.iloc[:25, 1:] = late.iloc[[0, 30, 39]] = np.nan
    np.testing.assert_array_equal(read(late.to_csv()), late)


@pytest.mark.parametrize("spelling", ["%Y%m", "%Y-%m", "%b-%y", "%b %Y", "%m/%Y", "%YM%m", "%m/%d/%Y", "%d/%m/%Y"])
def test_monthly_spellings(read, spelling):
    monthly = CLEAN.set_axis(pd.date_range("1998-01-01", periods=40, freq="MS"))
    assert list(read(monthly.to_csv(date_format=spelling)).index) == list(monthly.index)


def test_quarters_clock_columns_and_zones(read):
    quarters = pd.period_range("2001Q1", periods=40, freq="Q")
    assert list(read(CLEAN.set_axis(quarters).to_csv()).index) == list(quarters.to_timestamp())
    hours = pd.date_range("2021-10-30", periods=40, freq="h", tz="Europe/Paris")  # the clocks go back
    assert list(read(CLEAN.set_axis(hours).to_csv()).index) == list(hours)
    hours = pd.date_range("2021-01-30", periods=40, freq="h")
    apart = CLEAN.assign(Date=hours.strftime("%d.%m.%Y"), Time=hours.strftime("%H:%M"))
    assert list(read(apart.to_csv(index=False)).index) == list(hours)


def test_ambiguous_day_and_month_stop(read):
    text = CLEAN[:11].set_axis(pd.date_range("2020-03-01", periods=11)).to_csv(date_format="%d/%m/%Y")
    with pytest.raises(ValueError, match=r"'01/03/2020' on line 2.*--dayfirst"):
        read(text)
    assert read(text, dayfirst=True).index[1] == pd.Timestamp("2020-03-02")
    assert read(text, dayfirst=False).index[1] == pd.Timestamp("2020-02-03")


@pytest.mark.parametrize("code", [-99.99, -999, -9999, 9999, 999.9, 1e20, 9.96921e36, -1e34])
@pytest.mark.parametrize("count", [1, 3])
def test_a_code_for_gaps_is_never_averaged_in(read, code, count):
    coded = CLEAN.copy()
    coded.iloc[10 : 10 + count, 0] = code
    with pytest.raises(ValueError, match=r"'Zürich'.*--missing"):
        read(coded.to_csv())
    np.testing.assert_array_equal(read(coded.to_csv(), missing=code), coded.mask(coded == code))
    np.testing.assert_array_equal(read(coded.to_csv(), missing="none"), coded)


def test_a_code_inside_the_range_is_found_and_an_honest_price_is_not(read):
    coded = CLEAN.copy()
    coded.iloc[10:14, 2] = -999
    with pytest.raises(ValueError, match="--missing -999 "):
        read(coded.to_csv())
    prices = CLEAN.assign(flow=[99.99, 99.99, *np.linspace(80, 99.5, 38)[::-1]])
    assert read(prices.to_csv()).flow.iloc[0] == 99.99


def test_a_transposed_file_is_named(read):
    with pytest.raises(ValueError, match="--transpose"):
        read(CLEAN.T.to_csv())
    assert_clean(read("A title\n" + CLEAN.T.to_csv(), transpose=True))
    yearly = CLEAN.set_axis(range(1960, 2000)).T.rename_axis("country").to_csv()
    with pytest.raises(ValueError, match="--transpose"):
        read(yearly)
    assert_clean(read(yearly, transpose=True), dated=False)
    assert read(yearly, transpose=False).shape == (3, 40)
    with pytest.raises(ValueError, match="--transpose"):
        read(CLEAN.T.to_csv(header=False))
    assert_clean(read(CLEAN.T.to_csv(header=False), transpose=True), dated=False)


def test_one_column_of_decimal_commas(read):
    np.testing.assert_array_equal(read(CLEAN.flow.to_csv(sep=";", decimal=",", index=False)).flow, CLEAN.flow)


def test_long_tables_and_groups(read):
    long = CLEAN.reset_index().melt("date", var_name="gauge")
    assert_clean(read(long.to_csv(index=False)))
    two = long.assign(depth=np.cos(np.arange(120))).to_csv(index=False)
    with pytest.raises(ValueError, match=r"line 42.*--groups gauge.*--variable"):
        read(two)
    assert_clean(read(two, variable="value"))
    numbered = two.replace("Zürich", "71").replace("b c", "5").replace("flow", "30")
    assert list(read(numbered, variable="value").columns) == ["71", "5", "30"]
    grouped = read(two, groups="gauge")
    np.testing.assert_array_equal(grouped.loc["flow", "value"], CLEAN.flow)


def test_what_is_skipped_is_named(read, caplog):
    frame = read(lines("A title", HEAD + ",site", *(row + ",north" for row in ROWS)), drop="flow")
    assert list(frame.columns) == ["Zürich", "b c"]
    assert all(word in " ".join(frame.attrs["notes"]) and word in caplog.text for word in ("'A title'", "'site'"))


@pytest.mark.parametrize("code", ["inf", "−999", "5%"])
def test_any_spelling_can_mark_a_gap(read, code):
    assert read(lines(HEAD, f"1999-12-09,{code},1,2", *ROWS), missing=code, encoding="utf-8").iloc[0].isna().sum() == 1


def test_repeated_names_are_told_apart(read):
    assert list(read(lines("date,a,a,a (2)", *ROWS)).columns) == ["a", "a (3)", "a (2)"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEAD, {}, "No row of numbers"),
        (bytes(range(256)) * 9, {}, "not text"),
        (TEXT.replace(ROWS[0], "1999-12-10,about 3,1,2"), {}, "Line 2 has 'about 3' in the column 'Zürich'"),
        (TEXT.replace(ROWS[-1], "2000-01-18,about 3,1,2"), {}, "Line 41 has 'about 3'"),
        (BARE.replace(ROWS[4][11:], "oops,1,2"), {}, "Line 6 has 'oops'"),
        (TEXT.replace(ROWS[4], ROWS[4] + ",7"), {}, "Line 6 has 5 cells"),
        (TEXT.replace("1999-12-14", "1999-13-45"), {}, "Line 6 has no valid time"),
        (TEXT.replace("1999-12-14", "1999-12-13"), {}, "repeats on line 6"),
        (TEXT.replace("1999-12-14", '"1999-12-14'), {}, "line 6 is never closed"),
        (TEXT.replace(ROWS[4], "1999-12-14,shut,shut,shut"), {}, "Line 6 has 'shut'"),
        (TEXT.replace(ROWS[4], "date,flow,Zürich,b c"), {}, "Line 6 holds text"),
        ("a;b\n1,234;5,678\n2,345;6,789\n", {}, "--decimal"),
        (TEXT, {"drop": "nope"}, "--drop names 'nope'"),
        (TEXT, {"table": 2}, "no table 2"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_bad_input_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_compressed_files_and_other_encodings(read):
    assert_clean(read(gzip.compress(TEXT.encode()), "table.csv.GZ"))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("inner.csv", TEXT)
    assert_clean(read(archive.getvalue(), "table.zip"))
    assert read(TEXT.replace("Zürich", "東京").encode("shift_jis"), encoding="shift_jis").columns[0] == "東京"
    with pytest.raises(ValueError, match="damaged"):
        read(gzip.compress(TEXT.encode())[:-30], "table.csv.gz")


@pytest.mark.parametrize(("suffix", "compress"), [(".bz2", bz2.compress), (".xz", lzma.compress)])
def test_other_compressions(read, suffix, compress):
    assert_clean(read(compress(TEXT.encode()), f"table.csv{suffix}"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark(read, encoding):
    assert_clean(read(TEXT.encode(encoding)))


def test_text_that_cannot_fit_is_refused_before_it_is_unpacked(read):
    with ct.config(memory_limit=10**6), pytest.raises(TooLargeError, match=r"\.npy"):
        read(gzip.compress(b"1,2\n" * 10**6), "table.csv.gz")


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "na_rep": "NA"}])
def test_a_large_tidy_file_takes_the_quick_way_and_keeps_its_line_numbers(dialect):
    long = pd.DataFrame(np.tile(VALUES, (200, 1)), pd.date_range("1990", periods=8000, name="date"), CLEAN.columns)
    notes = []
    table = large_text.plain_table((long.to_csv(**dialect) + "The end").encode(), ReadOptions(), notes)
    np.testing.assert_array_equal(table.values[:, 1:], long)
    assert list(table.lines) == list(range(2, 8002))
    assert "line 8002" in notes[0]


def test_open_document_sheets(tmp_path):
    pytest.importorskip("odf")
    CLEAN.to_excel(tmp_path / "book.ods")
    assert_clean(ct.read(tmp_path / "book.ods"))


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Three gauges", 2024]}).to_excel(book, sheet_name="notes", index=False)
        CLEAN.to_excel(book, sheet_name="flows", startrow=2, startcol=1)
        (2 * CLEAN).to_excel(book, sheet_name="doubled")
    assert_clean(ct.read(path))
    assert "'doubled'" in ct.read(path).attrs["notes"][0]
    assert_clean(ct.read(path, sheet="doubled") / 2)
    with pd.ExcelWriter(path) as book:
        CLEAN.to_excel(book)
        book.sheets["Sheet1"]["XFD1000000"] = "stray"
    with pytest.raises(TooLargeError, match="XFD1000000"):
        ct.read(path)


@given(
    st.lists(st.lists(st.floats(-1e25, 1e25), min_size=3, max_size=3), min_size=2, max_size=9),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (" ", ".")]),
)
def test_numbers_are_read_exactly(tmp_path_factory, rows, marks):
    frame = pd.DataFrame(rows, pd.date_range("2020-01-01", periods=len(rows), name="date"), list("abc"))
    frame.to_csv(path := tmp_path_factory.mktemp("exact") / "table.txt", sep=marks[0], decimal=marks[1])
    np.testing.assert_array_equal(ct.read(path, missing="none"), frame)


def test_a_short_utf_8_file_keeps_its_names(read):
    assert list(read("€,£\n1.5,2.25\n2.5,1.25\n".encode())) == ["€", "£"]
