"""Tables as each field writes them: several header rows, metadata, fillers and nested counters."""

import numpy as np
import pandas as pd
import pytest

import covtide as ct
from covtide.io.tables import large_text

VALUES = np.random.default_rng(2).normal(size=(60, 6)).round(3)
DAYS = pd.date_range("2024-01-01", periods=60, name="Date")
FIELDS = pd.MultiIndex.from_product([["Adj Close", "Close", "Volume"], ["AAPL", "MSFT"]], names=["Price", "Ticker"])
QUOTES = pd.DataFrame(VALUES, DAYS, FIELDS)


@pytest.fixture(params=["line by line", "as a large file"])
def read(tmp_path, request, monkeypatch):
    if request.param == "as a large file":
        for name, value in {"_LEAST_SHARE": 0, "_END_LINES": 12, "_END_BYTES": 1}.items():
            monkeypatch.setattr(large_text, name, value)

    def read(text, **options):
        (tmp_path / "table.txt").write_text(text, encoding="utf-8")
        return ct.read(tmp_path / "table.txt", **options)

    return read


def assert_same(frame, expected):
    np.testing.assert_array_equal(frame, expected)
    assert list(frame.index) == list(expected.index)
    assert list(frame) == [" / ".join(name) if isinstance(name, tuple) else name for name in expected]


@pytest.mark.parametrize(
    "quotes",
    [
        QUOTES,
        QUOTES.swaplevel(axis=1),
        QUOTES.rename_axis(columns=[None, None]),
        QUOTES.rename_axis(None),
        QUOTES.set_axis(pd.RangeIndex(60, name="step")),
        QUOTES.set_axis(pd.Index([f"s{i}" for i in range(60)], name="sample")),
        pd.concat({"NY": QUOTES, "LN": -QUOTES}, axis=1),
    ],
    ids=["field first", "ticker first", "unnamed rows", "unnamed index", "undated", "named rows", "three rows"],
)
@pytest.mark.parametrize("title", ["", "Daily quotes\n"])
def test_header_rows_are_joined(read, quotes, title):
    assert_same(read(title + quotes.to_csv()), quotes)


def test_merged_header_cells_name_every_column_under_them(tmp_path):
    QUOTES.to_excel(tmp_path / "book.xlsx")
    assert_same(ct.read(tmp_path / "book.xlsx"), QUOTES)


def test_options_name_columns_by_any_header_row(read):
    text = QUOTES.to_csv()
    assert read(text).index.name == "Date"
    assert_same(read(text, variable="Close"), QUOTES["Close"])
    assert_same(read(text, variable="msft"), QUOTES.xs("MSFT", axis=1, level=1))
    assert_same(read(text, variable=["Volume", "Close"]), QUOTES[["Volume", "Close"]])
    assert_same(read(text, drop="Volume"), QUOTES[["Adj Close", "Close"]])
    one = QUOTES.xs("AAPL", axis=1, level=1, drop_level=False)
    assert_same(read(one.to_csv(), variable="Close"), one.droplevel(1, axis=1)[["Close"]])
    for name, message in [("Open", "--variable names 'Open', but the columns are"), ("Date", "not data")]:
        with pytest.raises(ValueError, match=message):
            read(text, variable=name)


@pytest.mark.parametrize(
    "probes", [[f"{1007 + i}_s_at" for i in range(60)], (7892501 + np.arange(60) * 7919 % 1000).tolist()]
)
def test_metadata_is_no_table_and_probes_name_the_rows(read, probes):
    matrix = pd.DataFrame(VALUES, pd.Index(probes, name="ID_REF"), [f"GSM{i}" for i in range(6)])
    about = {"title": [f"mouse {i}" for i in range(6)], "taxid": ["10090"] * 6, "age": list("345678")}
    text = '!Series_title\t"Liver, aged"\n!Series_pubmed_id\t"123"\n\n'
    text += "".join(f"!Sample_{key}\t" + "\t".join(f'"{cell}"' for cell in row) + "\n" for key, row in about.items())
    text += "!Sample_alias\t" + "\t".join("abcdef") + "\n!series_matrix_table_begin\n"
    text += matrix.to_csv(sep="\t", quoting=2) + "!series_matrix_table_end\n"
    assert_same(read(text), matrix)
    assert_same(read(text, transpose=True), matrix.T.rename(columns=str))


@pytest.mark.parametrize("separator", ["  ", "\t", ","])
@pytest.mark.parametrize(("header", "names"), [("#11 #12 #21", "#11 #12 #21"), ("#a b c", "a b c")])
def test_a_hash_on_every_name_is_no_comment(read, separator, header, names):
    text = (header + "\n" + pd.DataFrame(VALUES[:, :3]).to_csv(sep=" ", header=False, index=False)).replace(
        " ", separator
    )
    assert_same(read(text), pd.DataFrame(VALUES[:, :3], columns=names.split()))


@pytest.mark.parametrize("index", [range(1965, 2025), DAYS, [f"site{i}" for i in range(60)]])
@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(("gap", "missing"), [("***", None), ("*****", None), ("----", None), ("M", "M")])
def test_fillers_are_gaps_and_a_last_row_of_them_is_kept(read, index, separator, gap, missing):
    table = pd.DataFrame(VALUES.copy(), pd.Index(index, name="year"), list("abcdef"))
    table.iloc[-1, 1:] = table.iloc[0, 2:] = table.iloc[30, 0] = np.nan
    assert_same(read(table.to_csv(sep=separator, na_rep=gap), missing=missing), table)


def test_an_unknown_filler_in_the_last_row_is_named(read):
    with pytest.raises(ValueError, match=r"Line 62 has 'M'.*--missing"):
        read(pd.DataFrame(VALUES, columns=list("abcdef")).to_csv(index=False) + "0.5,M,M,M,M,M\n")


def diary(seed):
    """Return answers on a seven-point scale, with a fifth of the prompts missed."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([[3, 8, 11], range(1, 8), range(1, 6)], names=["id", "day", "beep"])
    answers = pd.DataFrame(rng.integers(1, 8, (len(rows), 3)), rows, ["calm", "tense", "tired"])
    return answers[rng.random(len(rows)) < 0.8].reset_index()


LAYOUTS = {
    "in order": lambda rows: rows,
    "shuffled": lambda rows: rows.sample(frac=1, random_state=0).sort_values("id", kind="stable"),
    "inner counter first": lambda rows: rows[["id", "beep", "day", "calm", "tense", "tired"]],
    "counters last": lambda rows: rows[["calm", "tense", "tired", "id", "day", "beep"]],
    "row numbers too": lambda rows: rows.rename_axis("").reset_index(),
    "other names": lambda rows: rows.rename(columns={"day": "wave", "beep": "prompt"}),
    "one counter": lambda rows: rows.assign(beep=5 * rows.day + rows.beep).drop(columns="day"),
    "with times": lambda rows: rows.assign(time=DAYS[0] + pd.to_timedelta(24 * rows.day + rows.beep, "h")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(2))
def test_counters_order_the_rows_of_each_group(read, layout, seed):
    rows = diary(seed)
    frame = read(LAYOUTS[layout](rows).to_csv(index=False), groups="id")
    assert list(frame) == ["calm", "tense", "tired"]
    np.testing.assert_array_equal(frame, rows[list(frame)])
    np.testing.assert_array_equal(frame.index.get_level_values(0), rows.id)


def test_a_short_diary_has_counters_too_and_a_repeated_prompt_is_named(read):
    rows = diary(1).query("day < 3 and beep < 4 and id < 9")
    assert list(read(rows.to_csv(index=False), groups="id")) == ["calm", "tense", "tired"]
    with pytest.raises(ValueError, match="repeats on line 12"):
        read(diary(1).iloc[[*range(10), *range(9, 80)]].to_csv(index=False), groups="id")


def test_identifiers_name_the_columns_of_transposed_counts(read):
    probes = [str(7892501 + i * i) for i in range(60)]
    counts = pd.DataFrame((100 * VALUES**2).round().astype(int), pd.Index(probes, name="ID_REF")).add_prefix("GSM")
    assert_same(read(counts.to_csv(), transpose=True), counts.T)


def test_one_person_needs_no_groups(read):
    rows = diary(0).query("id == 8").drop(columns="id")
    np.testing.assert_array_equal(read(rows.to_csv(index=False)), rows[["calm", "tense", "tired"]])


@pytest.mark.parametrize("size", [3, 5, 12, 28])
def test_ratings_are_not_taken_for_counters(read, size):
    for seed in range(5):
        rows = diary(seed).drop(columns=["day", "beep"]).groupby("id").head(size)
        np.testing.assert_array_equal(read(rows.to_csv(index=False), groups="id"), rows.drop(columns="id"))


@pytest.mark.parametrize("counters", [["date", "beep"], ["beep", "date"], ["date", "dayno", "beep"]])
def test_a_beep_orders_the_rows_of_a_date(counters, read):
    keys = pd.MultiIndex.from_product([[7, 9], DAYS[:6], range(1, 6)], names=["id", "date", "beep"])
    diary = pd.DataFrame(VALUES[:, :2], keys, ["calm", "tense"]).reset_index().drop([3, 4, 41])
    diary["dayno"] = diary["date"].dt.day
    written = diary.sample(frac=1, random_state=0).sort_values("id")[["id", *counters, "calm", "tense"]]
    for variable in (None, ["calm", "tense"]):
        got = read(written.to_csv(index=False), groups="id", variable=variable)
        np.testing.assert_array_equal(got, diary[["calm", "tense"]])
    with pytest.raises(ValueError, match="repeats"):
        read(written.rename(columns={"beep": "station"}).to_csv(index=False), groups="id")


@pytest.mark.parametrize("words", [[20, 21], [58, 59]])
def test_identifiers_may_mix_numbers_and_words(words, read):
    probes = [f"AFFX-{i}" if i in words else str(7892501 + i * i) for i in range(60)]
    levels = pd.DataFrame(VALUES, pd.Index(probes, name="ID_REF"), [f"GSM{j}" for j in range(6)])
    assert_same(read(levels.to_csv(sep="\t")), levels)


def test_a_running_total_beside_dates_is_a_variable(read, rng):
    keys = pd.MultiIndex.from_product([[1, 2, 3], DAYS[:20]], names=["id", "date"])
    panel = pd.DataFrame({"cases": rng.integers(1, 4, (3, 20)).cumsum(axis=1).ravel(), "heat": VALUES[:, 0]}, keys)
    assert_same(read(panel.to_csv(), groups="id"), panel)


def test_columns_named_in_full_keep_their_names(read):
    rates = pd.DataFrame(VALUES[:, :3], DAYS, ["EUR / USD", "GBP / USD", "gold"])
    assert_same(read(rates.to_csv(), variable=["EUR / USD", "GBP / USD"]), rates.iloc[:, :2])
