"""`--report`, made by the real commands and opened in a real browser."""

import base64
import io
import json
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import moecomm
from examples.pull_protocol import Pull
from moecomm._report.html import write_report
from moecomm._report.html.heat import heat_map
from moecomm._report.html.plots import columns
from moecomm._report.html.timeline import timeline
from tests.moecomm.command import TINY_CONFIG, in_process, spawn

MARKUP = '</script></title><b id="leak">"&amp; é'

# The text that lies outside the screen, or outside the box that holds it.
CUT_OFF = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
  for (const range = new Range(); texts.nextNode(); ) {
    const text = texts.currentNode, holder = text.parentElement.closest("td, figure, .tile, body");
    range.selectNode(text);
    const own = range.getBoundingClientRect(), box = holder.getBoundingClientRect();
    const fits = own.left >= box.left - 1 && own.right <= Math.min(box.right + 1, innerWidth);
    if (own.width && !fits) found.push(text.data);
  }
  return found;
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def show(browser, report):
    """Opens the report, and holds it to having logged nothing and asked for nothing else."""
    page, surprises = browser.new_page(offline=True), []
    page.on("console", lambda message: surprises.append(message.text))
    page.on("request", lambda request: surprises.append(request.url))

    def show():
        page.goto(report.as_uri())
        return page

    yield show
    page.close()
    assert {url for url in surprises if not url.startswith("data:")} == {report.as_uri()}


@pytest.fixture
def run(capsys, tmp_path, report):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(TINY_CONFIG))
    common = "--model", config, "--tokens", 8, "--json", "--report", report
    return lambda *options: in_process(capsys, "run", *common, *options).json


@pytest.fixture
def plan(capsys, report):
    common = "--model", "deepseek-v3", "--tokens", 128, "--json", "--report", report
    return lambda *options: in_process(capsys, "plan", *common, *options).json


def tile(page, label):
    return page.locator(".tile", has_text=label).first.inner_text()


def embedded(page):
    return json.loads(page.locator("#moecomm-data").text_content())


@pytest.mark.mpi
def test_a_run_shows_what_it_counted(run, show):
    summary = run("-n", 4, "--ranks-per-node", 3)
    page = show()
    assert page.locator(".banner").first.inner_text().startswith("Verified")
    dispatch = page.locator(".traffic").first
    assert dispatch.locator("title").all_text_contents() == [
        f"rank {a} to rank {b}: {summary['dispatch']['matrix'][a][b]:,} B"
        for a, b in np.ndindex(4, 4)
    ]
    assert dispatch.locator("rect.between").count() == 6
    assert page.locator(".lane .wait[d^=M]").count() == 4
    assert page.locator(".lanes > span").all_inner_texts()[:8:2] == [f"rank {r}" for r in range(4)]
    assert "setup" not in page.locator("#timeline").text_content()
    assert "stimate" not in page.locator("body").inner_text()
    data = embedded(page)
    assert (data["format"], data["version"]) == ("moecomm-report", 1)
    assert data["versions"]["numpy"] == np.__version__
    del summary["schema_version"]
    assert data["summaries"] == [summary]


def test_a_list_gets_curves_and_fits_a_phone_in_both_schemes(run, show):
    run("--backend", "sim", "-n", "2,3", "--quant", "none,int4")
    page = show()
    assert page.locator("#scaling .curves").last.locator("circle").count() == 4
    bars = page.locator(".errors i").evaluate_all("all => all.map(bar => bar.offsetWidth)")
    assert len(bars) == 2 and bars[0] * 5 < bars[1]
    assert "not time" in page.locator("#timeline").inner_text()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        assert (np.mean(Image.open(io.BytesIO(page.screenshot()))) > 128) == is_light


def test_a_failure_is_shown_and_names_stay_text(tiny_model, show, report):
    run = moecomm.run(model=tiny_model, backend="sim", ranks=2, tokens=8)
    run = replace(
        run,
        model=replace(run.model, name=MARKUP),
        verified=False,
        notes=[MARKUP],
        relative_error={"float32": None},
        **dict.fromkeys(("mismatch", "protocol", "routing"), MARKUP),
    )
    write_report(report, [run], origin=["moecomm", MARKUP, "\udcff"])
    page = show()
    assert page.locator("#leak").count() == 0
    assert page.locator("h1").inner_text() == MARKUP
    assert page.locator(".banner").all_inner_texts() == [
        f"Failed {MARKUP}. What ran: seeded experts.",
        f"Note {MARKUP}",
    ]
    [summary] = embedded(page)["summaries"]
    assert {"schema_version": 1, **summary} == run.to_json()


def test_a_verdict_says_what_ran_and_a_gross_error_is_not_green(run, tiny_model, show, report):
    run("--backend", "sim", "-n", 2, "--exchange-only", "--quant", "none,int8,int4")
    same = {"model": tiny_model, "backend": "sim", "ranks": 2, "tokens": 8, "exchange_only": True}
    runs = [moecomm.run(quant=quant, **same) for quant in ("none", "int8", "int4")]
    said = "16 tokens through the exchange alone (seeded weights) equal the reference, bit for bit."
    assert show().locator(".banner.good").all_inner_texts() == [f"Verified {said}"]
    runs[2] = replace(runs[2], gross_error=0.75)
    write_report(report, runs, origin=["moecomm"])
    page = show()
    assert page.locator(".banner.good").all_inner_texts() == [f"Verified none, int8: {said}"]
    warned = page.locator(".banner.note").first.inner_text()
    assert warned.startswith(f"Verified int4: {said} The output is far") and "0.75" in warned


def test_a_plan_for_1024_ranks_is_small_and_labelled_as_an_estimate(capsys, show, report):
    options = "--model", "deepseek-v3", "-n", "8,1024", "--spare", 768, "--tokens", 16
    assert in_process(capsys, "plan", *options, "--report", report).status == 0
    assert report.stat().st_size < 1_000_000
    page = show()
    assert page.locator(".banner").first.inner_text().startswith("Estimate")
    assert page.locator(".curves h3").first.inner_text() == "Estimated step time"
    assert "Host time" not in page.locator("body").text_content()
    assert page.locator(".heat image").count() == 2


@pytest.mark.slow
@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize("kind", ["run", "plan"])
def test_no_text_is_cut_off_at_any_width(run, plan, show, kind, lists):
    options = ("--protocol", "counter,hierarchical") if lists else ()
    if kind == "run":
        run("--backend", "sim", "-n", "2,4" if lists else 4, "--spare", 2, *options)
    else:
        plan("-n", "16,48" if lists else 16, "--tokens", 8, "--timeline", *options)
    page = show()
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    for width in (320, 375, 768, 901, 1061, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(CUT_OFF) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.set_viewport_size({"width": 375, "height": 700})
    headings = page.locator("tr:nth-child(2) td").evaluate_all(
        "all => all.map(cell => JSON.parse(getComputedStyle(cell, '::before').content))"
    )
    assert headings == page.locator("tr:first-child th").all_text_contents()[1:]
    assert bool(headings) == lists


def test_a_timeline_is_drawn_to_scale_and_its_names_stay_text(show, report):
    class Marked(Pull):
        def __init__(self, rank, spec, name):
            super().__init__(rank, spec, MARKUP)

    timeline = moecomm.plan(protocol=Marked, ranks=3, tokens=512, report=report).timeline
    page = show()
    assert page.locator("#leak").count() == 0
    assert f"get {MARKUP}.shelf" in page.locator(".path").inner_text()
    assert "proves nothing about races" in page.locator(".clock").inner_text()
    lane = page.locator(".clock .lane").first.bounding_box()
    boxes = [bar.bounding_box() for bar in page.locator(".clock rect.combine").all()]
    ends = [(box["x"] + box["width"] - lane["x"]) / lane["width"] for box in boxes]
    expected = np.array(timeline.stages[1].rank_end_us) / timeline.total_us
    assert ends == pytest.approx(expected, abs=0.002)
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_window_is_always_the_value_to_set(plan, show):
    # 2 x (256 x 128 x 14,848 + 8 x 128 x 14,336) bytes are exactly 956 MiB, which is too little.
    assert plan("-n", "16,32")["plans"][0]["window_bytes"] == 956 << 20
    page = show()
    assert page.locator("td[data-heading=HCCL_BUFFSIZE]").all_inner_texts() == ["957"] * 2
    assert tile(page, "Window").split("\n")[1:] == ["957 MiB", "HCCL_BUFFSIZE=957"]
    dots = page.locator(".curves", has_text="HCCL_BUFFSIZE").locator("title")
    assert dots.all_text_contents() == ["16 ranks: 957", "32 ranks: 957"]
    assert not re.search(r"956(\.\d)? MiB", page.locator("main").text_content())


def test_no_window_is_offered_for_sizes_that_the_operators_refuse(plan, show):
    [limit] = plan("-n", 48)["operator_limits"]
    page = show()
    assert page.locator(".banner").all_inner_texts()[1:] == [f"Not accepted {limit}"]
    assert "HCCL_BUFFSIZE" not in page.locator("main").text_content()
    plan("-n", "32,48")
    page = show()
    cells = page.locator("td[data-heading=HCCL_BUFFSIZE]")
    assert cells.all_inner_texts() == ["957", "not accepted"]
    assert page.locator("main").text_content().count("HCCL_BUFFSIZE=") == 1
    assert page.locator(".curves", has_text="HCCL_BUFFSIZE").count() == 0


@pytest.mark.parametrize(
    ("options", "quantised"),
    [("--quant fp8", True), ("--quant none", False), ("--quant fp8 --exchange-only", False)],
)
def test_an_error_that_is_not_the_wires_alone_says_so(run, show, options, quantised):
    run("--backend", "sim", "-n", 2, *options.split())
    page = show()
    assert ("not the wire's alone" in page.locator(".errors").inner_text()) == quantised
    assert ("experts in fp8" in tile(page, "Relative error")) == quantised


def test_two_imbalances_say_which_tokens_they_count(plan, show):
    summary = plan("-n", 8, "--routing", "skew:3", "--spare", 8)
    page = show()
    assert f"{summary['rank_load']['imbalance']:.2f}" in tile(page, "for all tokens")
    assert f"{summary['balance']['after']:.2f}" in tile(page, "held out")
    assert page.locator(".banner", has_text="fitted on half of the tokens").count() == 1


def test_one_hot_pair_among_a_million_stays_visible():
    sent = np.zeros((1024, 1024), int)
    sent[1001, 2], sent[16, 21] = 10**6, 1
    png = heat_map(sent, np.arange(1024) // 8).image.partition(",")[2]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGBA"))
    assert np.argwhere(pixels[..., 3]).tolist() == [[4, 5], [250, 0]]
    within, between = pixels[4, 5], pixels[250, 0]
    assert between[3] == 255 and between[0] > between[1] and within[0] < within[1]


def test_one_hot_expert_among_a_thousand_stays_visible():
    marks = columns([1] * 997 + [50, 1, 1], "expert").series["expert"]
    assert (marks[-1].label, marks[-1].y) == ("expert 997: 50 rows", 1)


@pytest.mark.parametrize(("version", "tid"), [(1, 3), (2, 4)])
def test_a_lane_starts_after_setup_and_counts_nothing_twice(version, tid):
    events = [
        {"ph": "X", "tid": tid, "cat": cat, "ts": ts, "dur": dur, "args": {"phase": phase}}
        for cat, phase, ts, dur in [
            ("phase", "setup", 0, 100),
            ("wait", "setup", 10, 50),
            ("phase", "dispatch", 100, 200),
            ("phase", "dispatch/receive", 200, 100),
            ("wait", "dispatch/receive", 200, 50),
        ]
    ]
    if version == 2:
        landing = {"ts": 249, "dur": 1, "args": {"phase": "dispatch/receive", "arrows": 1}}
        events.append(events[-1] | landing)
        events.append(events[2] | {"tid": 5})  # a core's track, which is no rank's lane
    metadata = {"version": version, "time_unit": "us", "ranks": 4}
    [lane] = timeline({"traceEvents": events, "metadata": metadata}).lanes
    assert (lane.rank, lane.totals, lane.waiting_share) == (3, {"dispatch": "200 µs"}, 0.25)
    assert lane.waits == "M500.00 0v1h250.00v-1z"


@pytest.mark.slow
def test_the_libraries_load_only_for_a_report():
    code = "import sys, moecomm._cli.run, moecomm._cli.plan; print(*sys.modules)"
    loaded = spawn(sys.executable, "-c", code).out.split()
    assert "moecomm._cli.plan" in loaded and not {"jinja2", "PIL"} & set(loaded)
