"""The record of `nybble bench`: its shape and its arithmetic, never its speed."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

# SmolLM2-135M: 30 layers, 576 wide, 3 key heads of 64, an MLP of 1536, a vocabulary of 49152.
LAYER_WEIGHTS = 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536)
HEAD_WEIGHTS = 49152 * 576
CACHE_BYTES_PER_TOKEN = 30 * 2 * 192 * 2


@pytest.fixture(scope="module")
def records(nybble, saved_smollm2, tmp_path_factory):
    absent = tmp_path_factory.mktemp("bench") / "absent"
    options = ["--prompt-tokens", "20,90", "--output-tokens", 6, "--trials", 2, "--context", 64]
    env = {"NYBBLE_SYSFS": absent}
    return nybble.json("bench", absent, saved_smollm2, *options, "--profile", "--json", env=env)


def test_the_sweep_outlives_a_failure(records):
    assert [record["ok"] for record in records] == [False, False, True, False]
    assert "absent" in records[0]["error"]
    assert "90 prompt tokens" in records[3]["error"]


def test_metrics_follow_from_the_phases(records):
    record = records[2]
    assert [record[key] for key in ("prompt_length", "context_length")] == [20, 26]
    assert (record["low_bit"], record["bits_per_weight"]) == ("sym_int8", 8.5)
    assert record["peak_memory_bytes"] > record["memory_plan"]["weight_bytes"]
    assert [trial["repeat"] for trial in record["trials"]] == [0, 1]
    trial = record["trials"][1]
    a, b, c = (trial[phase]["seconds"] for phase in ("prefill", "first_decode", "steady_decode"))
    latencies = trial["steady_decode"]["token_latencies_s"]
    assert (len(latencies), sum(latencies)) == (4, pytest.approx(c))
    counters = ("gross_j", "net_j", "watts", "npu_utilization", "gpu_active_fraction")
    assert {trial["prefill"][key] for key in counters} == {record["idle_watts"]} == {None}
    assert "no RAPL" in record["energy_problem"]
    assert trial["metrics"] == pytest.approx(
        {
            "ttft_ms": 1000 * a,
            "prefill_tokens_per_s": 20 / a,
            "steady_tpot_ms": 1000 * np.median(latencies),
            "steady_tpot_p95_ms": 1000 * np.percentile(latencies, 95),
            "handoff_plus_first_decode_ms": 1000 * b,
            "handoff_estimate_ms": 1000 * max(0, b - np.median(latencies)),
            "decode_tokens_per_s": 5 / (b + c),
            "end_to_end_ms": 1000 * (a + b + c),
            "output_tokens_per_s_e2e": 6 / (a + b + c),
            "all_tokens_per_s_e2e": 26 / (a + b + c),
        }
    )


def test_it_explains_itself(records):
    record = records[2]
    cost, limits = record["cost"], record["limits"]
    # The last layer's later matrices, like the head, may run on the picked row alone.
    assert cost["prefill_multiply_adds_per_token"] > 29 / 30 * LAYER_WEIGHTS
    assert cost["prefill_multiply_adds_per_token"] < LAYER_WEIGHTS + HEAD_WEIGHTS / 19
    weight_bytes = (LAYER_WEIGHTS + HEAD_WEIGHTS) * 8.5 / 8
    assert cost["decode_bytes_per_step"] == weight_bytes + 23 * CACHE_BYTES_PER_TOKEN
    rate = np.median([trial["metrics"]["decode_tokens_per_s"] for trial in record["trials"]])
    read = rate * cost["decode_bytes_per_step"]
    assert limits["decode_share"] == pytest.approx(read / limits["bytes_per_s"])
    for phase in ("prefill", "decode_step"):
        assert any("attention" in op["op"].lower() for op in record["profile"][phase])


def test_it_keeps_the_keys_of_the_openvino_record(records, shared_data):
    def keys(value, path=""):
        if isinstance(value, list):
            return keys(value[0], path) if value else {path}
        by_domain = path.endswith(("_j", "watts", "devices", "properties"))
        if not isinstance(value, dict) or by_domain:
            return {path}
        return {path}.union(*(keys(item, f"{path}.{key}") for key, item in value.items()))

    (theirs,) = json.loads((shared_data / "bench-record.json").read_text())
    assert keys(theirs) - keys(records[2]) == set()


def test_sequences_are_totalled(nybble, saved_smollm2):
    options = ["--prompt-tokens", 70, "--output-tokens", 12, "--trials", 1, "--sequences", 3]
    (record,) = nybble.json("bench", saved_smollm2, *options, "--no-limits", "--json")
    (trial,) = record["trials"]
    assert (record["sequences"], record["limits"]) == (3, None)
    metrics = trial["metrics"]
    assert metrics["prefill_tokens_per_s"] == pytest.approx(210 / trial["prefill"]["seconds"])
    # All three advance in the same steps, so the rate lies between those of the extreme steps.
    steps = [trial["first_decode"]["seconds"], *trial["steady_decode"]["token_latencies_s"]]
    assert 0.9 * 3 / max(steps) < metrics["decode_tokens_per_s"] < 1.1 * 3 / min(steps)


def test_one_token_has_no_decode_rate(nybble, saved_smollm2):
    options = ["--prompt-tokens", 4, "--output-tokens", 1, "--trials", 1, "--no-limits"]
    (record,) = nybble.json("bench", saved_smollm2, *options, "--json")
    assert record["trials"][0]["metrics"]["decode_tokens_per_s"] is None
    text = nybble("bench", saved_smollm2, *options).stdout
    assert "prefill" in text
    assert "decode" not in text


def test_nothing_measured_is_status_1(nybble, tmp_path):
    (record,) = nybble.json("bench", tmp_path, "--json", status=1)
    assert (record["ok"], record["trials"]) == (False, [])


def test_fingerprints_are_those_of_one_unbroken_generation(nybble, driver, smollm2, tmp_path):
    # Over 256 tokens, so that the prompt takes two steps. Reading it again would be an error.
    options = ["--context-lengths", 265, "--output-tokens", 5, "--trials", 2, "--no-limits"]
    options += ["--low-bit", "sym_int4", "--device", "cpu", "--profile", "--json"]
    (record,) = nybble.json("bench", smollm2, *options)
    # The legacy generator is std::mt19937.
    prompt = (np.random.RandomState(1).randint(0, 2**32, 260, np.uint32) % 49152).astype(np.int64)
    assert record["prompt_sha256"] == hashlib.sha256(prompt.tobytes()).hexdigest()

    file = tmp_path / "logits"
    ids = " ".join(map(str, prompt))
    driver("logits_driver")(smollm2, "sym_int4", "cpu", 265, 5, file, input=ids)
    rows = np.fromfile(file, np.float32).reshape(264, -1)[[259, 260, 263]]
    for trial in record["trials"]:
        prints = [trial[phase]["logits"] for phase in ("prefill", "first_decode")]
        prints.append(trial["steady_decode"]["final_logits"])
        for ours, row in zip(prints, rows, strict=True):
            assert ours == {
                "sum": pytest.approx(row.sum(dtype=np.float64)),
                "l2": pytest.approx(np.linalg.norm(row.astype(np.float64))),
                "top1": row.argmax(),
                "sha256": hashlib.sha256(row.tobytes()).hexdigest(),
            }


def test_placements_are_swept_and_saved(nybble, saved_smollm2, tmp_path):
    options = ["--context-lengths", "8,12", "--output-tokens", 3, "--trials", 1, "--no-limits"]
    options += ["--placements", "tpu:cpu,cpu", "--csv", tmp_path / "out.csv", "--json"]
    printed = nybble("bench", saved_smollm2, *options, "--report", tmp_path / "page.html").stdout
    assert [(r["placement"]["key"], r["prompt_length"], r["ok"]) for r in json.loads(printed)] == [
        ("tpu_cpu", 5, False),
        ("tpu_cpu", 9, False),
        ("cpu_cpu", 5, True),
        ("cpu_cpu", 9, True),
    ]
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 5
    assert "2 of 4 configurations" in (tmp_path / "page.html").read_text()
    (tmp_path / "saved.json").write_text(printed)
    assert nybble("bench", "--records", tmp_path / "saved.json", "--json").stdout == printed


def test_counters_reach_the_record(nybble, saved_smollm2, tmp_path):
    zone, npu = "class/powercap/intel-rapl:0/", "bus/pci/drivers/intel_vpu/0000:00:0b.0/"
    gpu = "class/drm/card0/gt/gt0/"

    def put(name, value):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "draft").write_text(f"{value}\n")
        (tmp_path / "draft").replace(tmp_path / name)

    for name, value in {
        zone + "name": "package-0",
        zone + "energy_uj": 0,
        npu + "npu_busy_time_us": 7,
        npu + "npu_memory_utilization": 4096,
        gpu + "rc6_residency_ms": 5,
        gpu + "rps_act_freq_mhz": 300,
    }.items():
        put(name, value)
    options = ["--prompt-tokens", 8, "--output-tokens", 4, "--trials", 1, "--no-limits", "--json"]
    with ThreadPoolExecutor() as pool:
        env = {"NYBBLE_SYSFS": tmp_path}
        running = pool.submit(nybble.json, "bench", saved_smollm2, *options, env=env)
        joules = 0
        while not wait([running], timeout=0.005).done:
            joules += 1
            put(zone + "energy_uj", joules * 10**6)
    (record,) = running.result()
    assert (record["energy_domains"], record["energy_problem"]) == (["package-0"], None)
    assert record["idle_watts"]["package-0"] > 0
    (trial,) = record["trials"]
    phases = [trial[name] for name in ("prefill", "first_decode", "steady_decode")]
    total = trial["energy"]["gross_j"]["package-0"]
    assert total == sum(phase["gross_j"]["package-0"] for phase in phases) < joules
    for phase in phases:
        assert (phase["npu_utilization"], phase["npu_memory_bytes"]) == (0, 4096)
        assert (phase["gpu_active_fraction"], phase["gpu_freq_mhz_max"]) == (1, 300)


def test_the_hand_over_falls_in_the_first_decode(nybble, saved_smollm2):
    options = ["--prompt-tokens", 3, "--output-tokens", 3, "--trials", 2, "--profile", "--json"]
    (record,) = nybble.json("bench", saved_smollm2, *options, "--placements", "reference:cpu")
    assert (record["placement"]["mode"], record["limits"]) == ("staged", None)
    assert record["execution_devices"] == ["REFERENCE", "CPU"]
    for trial in record["trials"]:
        phases = [trial[name] for name in ("prefill", "first_decode", "steady_decode")]
        assert [phase["device"] for phase in phases] == ["REFERENCE", "CPU", "CPU"]
        assert [phase["handover_s"] is not None for phase in phases] == [False, True, False]
    assert all(op["op"].startswith("cpu: ") for op in record["profile"]["decode_step"])
