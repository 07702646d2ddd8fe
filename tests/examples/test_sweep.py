import sys

from tests.examples.transcripts import ROOT
from tests.moecomm.command import spawn


def test_the_sweep_prints_both_tables():
    done = spawn(sys.executable, ROOT / "examples" / "sweep.py")
    assert (done.status, done.err) == (0, "")
    runs, plans = (
        [row.split() for row in table.splitlines()[2:]] for table in done.out.split("\n\n")
    )

    # 64 tokens make 128 rows, each with a 4-byte origin. Each of 4 ranks counts for 8 experts.
    row_bytes = {"none": 512, "int8": 256 + 4, "fp8": 256 + 2 * 4, "mxfp4": 128 + 8}
    assert [row[:3] for row in runs] == [
        [name, "True", str(128 * (size + 4) + 4 * 8 * 4)] for name, size in row_bytes.items()
    ]
    errors = [float(row[3]) for row in runs]
    assert errors == sorted(set(errors))

    tokens, windows, times = ([int(cell) for cell in column] for column in zip(*plans, strict=True))
    assert tokens == [16, 32, 64, 128]
    assert windows == sorted(set(windows)) and times == sorted(set(times))
