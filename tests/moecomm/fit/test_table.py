"""Timing tables, clean, as people save them, and damaged."""

import random
import re

import pytest

import moecomm
from moecomm._fit.cases import Case, Timing
from moecomm._fit.table import read_timings

HEADER = (
    "series,phase,ranks,ranks_per_node,tokens,hidden,experts,top_k,groups,top_groups,once_per,"
    "row_bytes,time_us\n"
)
BODY = (
    "lab,dispatch,8,8,4096,7168,256,8,1,1,rank,7392,491.25\n"
    "lab,combine,32,8,1,7168,256,8,8,4,node,14336,3528\n"
)
CLEAN = HEADER + BODY
TIMINGS = [
    Timing("lab", Case("dispatch", 8, 8, 4096, 7168, 256, 8, 1, 1, "rank", 7392), 491.25),
    Timing("lab", Case("combine", 32, 8, 1, 7168, 256, 8, 8, 4, "node", 14336), 3528),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "lab.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_timings(tmp_path / "lab.csv", **{"timed": True, **options})

    return read


SAVED = {
    "clean": CLEAN,
    "utf-16 tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "legacy title": ("Durées, par phase\n\n" + CLEAN + ",,,\n# the end\n").encode("cp1252"),
    "decimal commas": "sep=;\n" + GERMAN,
    "german thousands": GERMAN.replace("3528", "3.528").replace("4096", "4.096"),
    "english thousands": CLEAN.replace("3528", '"3,528"').replace("14336", '"14,336.0"'),
    "french thousands": GERMAN.replace("3528", "3\N{NARROW NO-BREAK SPACE}528,0"),
    "three decimals": CLEAN.replace("491.25", "491.250").replace(",32,", ",32.000,"),
    "exponents": CLEAN.replace("3528", "3.528E+03"),
    "aligned": CLEAN.replace(",", "   "),
    "markdown": each_line(lambda x: f"| {x} |", f"{HEADER}---,--:\n{BODY}".replace(",", " | ")),
    "numpy header": "# " + CLEAN,
    "titled columns": HEADER.title().replace("Time_Us", "Time (µs)").replace("_", " ") + BODY,
    "capitals": CLEAN.replace("dispatch", " Dispatch "),
    "reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "pandas index": "," + HEADER + each_line(lambda line: "0," + line, BODY),
    "many remarks": each_line(lambda line: line + ",a remark" * 30),
    "joined": HEADER + BODY.replace("\n", "\n\N{ZERO WIDTH NO-BREAK SPACE}" + HEADER, 1),
    "named by its file": each_line(lambda line: line.split(",", 1)[1]),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_the_same(read, way):
    assert read(SAVED[way]) == TIMINGS


def test_groups_may_be_left_out(read):
    text = re.sub(r",\w+,\w+(?=,(once_per|rank|node),)", "", CLEAN)
    assert [row.case for row in read(text)] == [
        row.case._replace(groups=1, top_groups=1) for row in TIMINGS
    ]


@pytest.mark.parametrize("text", [CLEAN.replace("3528", ""), re.sub(",[^,]*\n", "\n", CLEAN)])
def test_rows_to_predict_need_no_time(read, text):
    assert [row.case for row in read(text, timed=False)] == [row.case for row in TIMINGS]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        *(
            ("3528", bad, f"line 3, column 13: time_us is '{bad}', but it must be a number of")
            for bad in ("0", "-4", "nan", "inf", "#N/A", "3.5 ms", "1e30")
        ),
        (",3528", "", "line 3, column 13: time_us is empty"),
        ("491.25", "491,25", "line 2: this row has 14 cells, but the header has 13"),
        ("491.25", '"4,912"', "line 2, column 13: time_us is '4,912', but it must be clear"),
        ("4096", "2.5", "line 2, column 5: tokens is '2.5', but it must be a whole number"),
        (",32,", ",5000,", "line 3, column 3: ranks is '5000', but it must be a whole number from"),
        ("combine", "gather", "line 3, column 2: phase is 'gather', but it must be one of"),
        ("node,14", "gpu,14", "line 3, column 11: once_per is 'gpu'"),
        ("8,8,4,", "8,8,9,", "line 3, column 10: top_groups is '9', but it must be at most groups"),
        ("8,8,4,", "8,7,4,", "line 3, column 9: groups is '7', but it must be a divisor"),
        ("8,8,4,", "129,8,4,", "line 3, column 8: top_k is '129', but it must be at most the 128"),
        ("lab,combine", ",combine", "line 3, column 1: series is empty"),
        ("time_us", "time_ms", "line 1: the column time_us is missing: if 'time_ms' holds that"),
        ("top_groups", "limit", "line 1: the column top_groups is missing"),
        ("hidden", "tokens", "line 1: two columns are named tokens"),
        ("3528\n", "3528\nlab", "line 4: 'lab' is no timing"),
        pytest.param(HEADER, BODY + HEADER, "line 1: this timing stands above", id="sorted"),
        pytest.param(HEADER, "", "no row names the columns", id="no header"),
        pytest.param(BODY, "", "line 1: no rows follow this header", id="no rows"),
        pytest.param(CLEAN, "", "no row names the columns", id="empty"),
        pytest.param(HEADER, "PK\3\4\0\0", "this is not text: save the table as CSV", id="xlsx"),
        pytest.param(BODY, BODY * 90_000, "limit for its kind is 8 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(read, old, new, words):
    with pytest.raises(moecomm.InputError, match=rf"lab\.csv.*{re.escape(words)}"):
        read(CLEAN.replace(old, new))


def test_a_series_has_a_limit(tmp_path):
    rows = "".join(BODY.replace("4096", str(tokens)) for tokens in range(1, 5002))
    (tmp_path / "lab.csv").write_text(HEADER + rows)
    with pytest.raises(moecomm.InputError, match=r"many rows of 'lab', .* limit is 10,000"):
        moecomm.fit(tmp_path / "lab.csv")


def test_a_damaged_file_is_refused_in_one_line_or_is_still_usable(read):
    rng, refused = random.Random(0), 0
    for _ in range(500):
        data, start = bytearray(CLEAN.encode()), rng.randrange(len(CLEAN))
        patch = rng.choice([rng.randbytes(2), bytes(rng.choices(b'0-.e",;\n#', k=2)), b""])
        data[start : start + rng.choice([0, 1, 3, 200])] = patch
        try:
            timings = read(bytes(data))
        except moecomm.InputError as error:
            refused += 1
            assert "lab.csv" in str(error) and str(error).isprintable()
        else:
            assert all(row.time_us > 0 and row.case.top_k <= row.case.experts for row in timings)
    assert refused > 250
