"""What `nybble bench` makes of records: its formulas, the CSV file and the report."""

import copy
import csv
import io
import json
import random
from html.parser import HTMLParser

import numpy as np
import pytest

PHASES = ("prefill", "first_decode", "steady_decode")
HOSTILE = [
    "=1+1",
    " +SUM(A1)",
    "-2",
    "@x",
    "\t=1",
    "\uff1d1",
    'a,"b"\nc',
    "</style><script>alert(1)</script>",
    "' onmouseover='x\" onclick=\"y",
    "&lt; {} 模型",
]


def raw_record(model="tiny", prompt=100, latencies=(0.1, 0.3, 0.2), **more):
    """Only what is measured, in round numbers."""
    steady = {
        "seconds": sum(latencies),
        "token_latencies_s": list(latencies),
        "gross_j": {"package-0": 6, "core": None},
        "npu_busy_delta_us": None,
    }
    trial = {
        "prefill": {
            "seconds": 2,
            "gross_j": {"package-0": 30, "core": 1},
            "npu_busy_delta_us": 1500000,
        },
        "first_decode": {"seconds": 0.4, "gross_j": {"package-0": 4, "core": 2}},
        "steady_decode": steady,
    }
    return {
        "ok": True,
        "model": {"key": model},
        "placement": {"label": "NPU -> CPU"},
        "prompt_length": prompt,
        "output_tokens": len(latencies) + 2,
        "idle_watts": {"package-0": 5, "core": 1},
        "trials": [trial],
        **more,
    }


@pytest.fixture
def save(tmp_path):
    def save(records, name="records.json"):
        (tmp_path / name).write_text(json.dumps(records))
        return tmp_path / name

    return save


def leaves(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}
    return {path: value}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_formulas_reproduce_a_record_from_an_npu(nybble, shared_data, save):
    theirs = json.loads((shared_data / "bench-record.json").read_text())
    raw = copy.deepcopy(theirs)
    for trial in raw[0]["trials"]:
        del trial["metrics"], trial["energy"]
        for phase in PHASES:
            del trial[phase]["watts"], trial[phase]["net_j"], trial[phase]["npu_utilization"]
    assert len(leaves(theirs)) - len(leaves(raw)) == 53
    ours = nybble.json("bench", "--records", save(raw), "--json")
    assert leaves(ours) == {
        path: pytest.approx(value, rel=1e-12) if isinstance(value, float) else value
        for path, value in leaves(theirs).items()
    }


def test_the_formulas_on_round_numbers(nybble, save):
    (record,) = nybble.json("bench", "--records", save(raw_record()), "--json")
    (trial,) = record["trials"]
    assert trial["metrics"] == pytest.approx(
        {
            "ttft_ms": 2000,
            "prefill_tokens_per_s": 50,
            "steady_tpot_ms": 200,
            "steady_tpot_p95_ms": 290,
            "handoff_plus_first_decode_ms": 400,
            "handoff_estimate_ms": 200,
            "decode_tokens_per_s": 4,
            "end_to_end_ms": 3000,
            "output_tokens_per_s_e2e": 5 / 3,
            "all_tokens_per_s_e2e": 35,
        }
    )
    assert trial["prefill"]["watts"] == {"package-0": 15, "core": 0.5}
    assert trial["prefill"]["net_j"] == {"package-0": 20, "core": 0}
    assert [trial[phase]["npu_utilization"] for phase in PHASES] == [0.75, None, None]
    assert trial["energy"]["gross_j"] == {"package-0": 40, "core": None}
    assert trial["energy"]["net_j"] == {"package-0": pytest.approx(25), "core": None}


def test_percentiles_are_numpys(nybble, save):
    draw = random.Random(0)
    lists = [[draw.random() for _ in range(count)] for count in range(1, 40)]
    file = save([raw_record(latencies=latencies) for latencies in lists])
    for latencies, record in zip(
        lists, nybble.json("bench", "--records", file, "--json"), strict=True
    ):
        metrics = record["trials"][0]["metrics"]
        ours = [metrics["steady_tpot_ms"], metrics["steady_tpot_p95_ms"]]
        assert ours == pytest.approx(1000 * np.percentile(latencies, [50, 95]))


def test_csv_keeps_text_as_text(nybble, save, tmp_path):
    failed = {"ok": False, "error": "=cmd|' /C calc'!A0"}
    file = save([*(raw_record(name) for name in HOSTILE), failed])
    printed = nybble("bench", "--records", file, "--csv").stdout
    nybble("bench", "--records", file, "--csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == printed
    *rows, last = csv.DictReader(io.StringIO(printed, newline=""), strict=True)
    assert [row["model"] for row in rows] == [f"'{name}" for name in HOSTILE[:6]] + HOSTILE[6:]
    assert (rows[0]["ttft_ms"], rows[0]["package_gross_j"]) == ("2000", "40")
    assert (last["ok"], last["error"], last["ttft_ms"]) == ("false", "'" + failed["error"], "")


@pytest.mark.parametrize("lengths", [[100], [100, 1000]])
def test_the_report_keeps_text_as_text_and_needs_nothing(nybble, save, tmp_path, lengths):
    def report(names):
        records = [
            raw_record(name, prompt, low_bit=name, placement={"label": name})
            for name in names
            for prompt in lengths
        ]
        records += [{"ok": False, "error": name, "model": {"key": name}} for name in names]
        nybble("bench", "--records", save(records), "--report", tmp_path / "page.html")
        return Page(tmp_path / "page.html")

    hostile, plain = report(HOSTILE), report([f"m{index}" for index in range(len(HOSTILE))])
    assert (hostile.tags, hostile.attributes) == (plain.tags, plain.attributes)
    assert all(" ".join(name.splitlines()).replace("\t", " ") in hostile.texts for name in HOSTILE)
    assert ("svg" in plain.tags) == (len(lengths) > 1)
    assert not {"script", "link", "img"} & set(plain.tags)
    assert not {"src", "href"} & plain.attributes
    assert "url(" not in "".join(plain.texts)


def test_the_report_draws_the_record_from_an_npu(nybble, shared_data, tmp_path):
    page = tmp_path / "npu.html"
    nybble("bench", "--records", shared_data / "bench-record.json", "--report", page)
    expected = {"llama32_1b_fp16", "Intel(R) AI Boost", "2,714", "23.5", "14.8", "99%"}
    assert expected <= set(Page(page).texts)


def test_like_records_are_all_drawn(nybble, save, tmp_path):
    old, new = save([raw_record()] * 2, "old.json"), save([raw_record(prompt=700)], "new.json")
    nybble("bench", "--records", old, "--records", new, "--report", tmp_path / "page.html")
    labels = " ".join(Page(tmp_path / "page.html").texts)
    assert all(label in labels for label in ("old.json (2)", "new.json", "350"))


def test_any_damage_to_a_record_is_drawn_or_named(nybble, save, tmp_path):
    draw = random.Random(1)
    paths = sorted({path[:n] for path in leaves(raw_record()) for n in range(1, 6)}, key=str)
    statuses = set()
    for path in paths:
        for value in draw.sample([None, "x", -1, 0, 1e308, [], [[]], {}, {"a": {}}, True], 2):
            record = target = raw_record()
            for key in path[:-1]:
                target = target[key]
            target[path[-1]] = value
            file = save([raw_record(prompt=5), record])
            result = nybble("bench", "--records", file, "--report", tmp_path / "p", status=None)
            statuses.add(result.returncode)
            assert result.returncode == 0 or "records.json, record 2: " in result.stderr
            assert "json.exception" not in result.stderr
    assert statuses == {0, 1}


@pytest.mark.parametrize("option", ["--csv", "--report"])
def test_paths_are_checked_before_the_sweep(nybble, save, tmp_path, option):
    file = save([raw_record()])
    before = file.read_text()
    for path, why in [
        (tmp_path, "a folder"),
        (tmp_path / "absent/out", "does not exist"),
        (tmp_path / ("x" * 300), "too long"),
        (file, "also an input"),
        (tmp_path / "first-model.gguf", "a model's name"),
    ]:
        result = nybble("bench", tmp_path / "no-model", "--records", file, option, path, status=1)
        assert f"{option} cannot write {path}" in result.stderr
        assert why in result.stderr
        assert "no-model" not in result.stderr
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], before)


def test_a_file_is_replaced_whole_and_through_a_link(nybble, save, tmp_path):
    page, link, old = tmp_path / "page.html", tmp_path / "link.html", tmp_path / "old.html"
    page.write_text("old")
    link.symlink_to(page)
    old.hardlink_to(page)
    nybble("bench", "--records", save([raw_record()]), "--report", link)
    assert (link.is_symlink(), old.read_text()) == (True, "old")
    assert page.read_text().endswith("</html>\n")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "MODEL"),
        ("--records r --trials 2", "--trials"),
        ("./m --csv --json", "--csv"),
        ("./m --csv same --report same", "same file"),
        ("./m --placements cpu: ", "--placements"),
        ("./m --placements cpu,,npu", "--placements"),
        ("./m --placements cpu:cpu:cpu", "--placements"),
        ("./m --placements cpu --device cpu", "--device"),
        ("./m --context-lengths 32", "--context-lengths"),
        ("./m --context-lengths 64 --prompt-tokens 8", "--context-lengths"),
        ("./m --baseline --low-bit f32", "--low-bit"),
    ],
)
def test_wrong_usage(nybble, arguments, named):
    assert named in nybble("bench", *arguments.split(), status=2).stderr
