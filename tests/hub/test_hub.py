"""Downloads against a mock hub, and the cache against `huggingface_hub`."""

import hashlib
import json
import os
import random
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils import HFValidationError, validate_repo_id
from mock_hub import MockHub

MODEL = "owner/name"
WEIGHTS = random.Random(0).randbytes(300_000)
WEIGHTS_BLOB = hashlib.sha256(WEIGHTS).hexdigest()
STORED = "/store/model.safetensors"
INDEX = "model.safetensors.index.json"
SETTINGS = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"{}",
    "special_tokens_map.json": b"{}",  # shares its blob with the file above
    "tokenizer.json": b'{"model": {}}',
    "chat_template.jinja": b"{{ messages }}",
    "additional_chat_templates/tool use #1 é.jinja": b"",
}
NEEDED = SETTINGS | {"model.safetensors": WEIGHTS}
NOT_NEEDED = {
    "README.md": b"words",
    "vocab.json": b"[]",
    "consolidated.safetensors": b"again",
    "pytorch_model.bin": b"and again",
    "onnx/config.json": b"{ }",
}


def content(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def answer(status, body=b"", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.reply(status, body, {"Retry-After": 0} | headers)


def cut_after(count):
    return lambda request: request.send_file(WEIGHTS, at_most=count)


def ranges(hub):
    return [headers["Range"] for _, path, headers in hub.requests if path == STORED]


def shard(hub, names):
    del hub.files["model.safetensors"]
    hub.files[INDEX] = json.dumps({"weight_map": dict(enumerate(names))}).encode()


class Fetcher:
    """Runs the driver with a home of its own, and none of the user's settings."""

    def __init__(self, program, hub, home):
        self.program = program
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.api.url + "/"}
        self.cache = home / ".cache/huggingface/hub"
        self.model = self.cache / "models--owner--name"
        self.part = self.model / f"blobs/{WEIGHTS_BLOB}.incomplete"

    def start(self, model=MODEL, *args, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.program, model, *args], env=self.env | env, **pipes)

    def finish(self, process, status=0):
        output, self.log = process.communicate(timeout=600)
        assert process.returncode == status, self.log
        return Path(output)

    def __call__(self, *args, **env):
        return self.finish(self.start(*args, **env))

    def error(self, *args, **env):
        self.finish(self.start(*args, **env), status=1)
        return self.log.partition("error: ")[2]


@pytest.fixture
def hub():
    hub = MockHub(NEEDED | NOT_NEEDED)
    yield hub
    hub.close()


@pytest.fixture
def fetch(driver, hub, tmp_path):
    return Fetcher(driver("hub_driver").path, hub, tmp_path / "my hôme")


@pytest.fixture
def their_download(hub, fetch):
    options = {"cache_dir": fetch.cache, "endpoint": hub.api.url, "token": False}
    return lambda name: Path(hf_hub_download(MODEL, name, **options))


@pytest.fixture
def stall(hub):
    """Makes the weights' first download stop after 1000 bytes, until the event is set."""
    resume = threading.Event()

    def fault(request):
        request.send_file(WEIGHTS, at_most=1000)
        resume.wait()
        request.wfile.write(WEIGHTS[1000:])

    hub.faults[STORED] = [fault]
    yield resume
    resume.set()


def wait_for(process, text):
    assert any(text in line for line in process.stderr)


def test_ids_follow_the_hubs_rule(driver):
    def is_valid(text):
        try:
            validate_repo_id(text)
        except HFValidationError:
            return False
        return True

    rng = random.Random(1)
    parts = ["a", "B", "7", "_", "-", ".", "/", " ", "~", ".git", "name", "x" * 48]
    texts = ["".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(3000)]
    expected = "".join(str(int(is_valid(text))) for text in texts)
    assert driver("hub_driver")("--is-id", *texts).stdout == expected
    revisions = ["a/b@v1.0", "a@refs/pr/1", "a@", "a@../x", "a@/x", "a@x\n"]
    assert driver("hub_driver")("--is-id", *revisions).stdout == "110000"
    variants = ["a/b:Q4_0", "a/b:c/d.gguf@v1", "a/b:", "a:b", "a/b:../c", "a/b:c:d"]
    assert driver("hub_driver")("--is-id", *variants).stdout == "110000"


def test_fetches_only_what_is_needed_and_only_once(hub, fetch):
    assert content(fetch(MODEL, "--no-weights")) == SETTINGS
    hub.requests.clear()
    folder = fetch()
    assert hub.downloaded() == {"model.safetensors"}
    assert fetch.log.endswith("progress model.safetensors 300000 300000\n")
    assert content(folder) == NEEDED
    hub.requests.clear()
    assert fetch() == fetch(HF_HUB_OFFLINE="1") == fetch(f"{MODEL}@{hub.commit}") == folder
    assert (hub.requests, fetch.log) == ([], "")


def test_shards_come_from_the_index(hub, fetch):
    shard(hub, ["a.safetensors", "b.safetensors", "a.safetensors"])
    hub.files |= {"a.safetensors": b"a", "b.safetensors": b"b"}
    folder = fetch()
    assert content(folder).keys() == {*SETTINGS, INDEX, "a.safetensors", "b.safetensors"}
    (folder / "b.safetensors").resolve().unlink()
    assert "HF_HUB_OFFLINE" in fetch.error(HF_HUB_OFFLINE="true")
    assert content(fetch())["b.safetensors"] == b"b"


def test_a_converted_model(hub, fetch):
    hub.files["nybble.safetensors"] = hub.files.pop("model.safetensors")
    assert content(fetch()) == SETTINGS | {"nybble.safetensors": WEIGHTS}


def test_damaged_weights_are_replaced_but_an_edited_config_is_kept(fetch):
    folder = fetch()
    (folder / "model.safetensors").write_bytes(WEIGHTS[:-1])
    (folder / "config.json").write_bytes(b"edited")
    assert content(fetch()) == NEEDED | {"config.json": b"edited"}


def test_revisions_and_legacy_ids(hub, fetch):
    hub.revisions.append("refs/pr/1")
    assert content(fetch(MODEL + "@refs/pr/1")) == NEEDED
    assert content(fetch.model / "refs") == {"refs/pr/1": hub.commit.encode()}
    assert "no branch, tag or commit 'v9'" in fetch.error(MODEL + "@v9")
    assert fetch("legacy") == fetch.cache / "models--legacy/snapshots" / hub.commit


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "$HOME/h", "HF_HUB_CACHE": ""}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "${HOME}/c"}, "c"),
    ],
)
def test_cache_variables(fetch, variables, cache):
    assert fetch(**variables).parents[2] == Path(fetch.env["HOME"], cache)


def test_huggingface_hub_reads_our_cache(hub, fetch, tmp_path):
    folder = fetch()
    options = {"allow_patterns": list(NEEDED), "token": False, "endpoint": hub.api.url}
    found = snapshot_download(MODEL, cache_dir=fetch.cache, local_files_only=True, **options)
    assert Path(found) == folder
    assert scan_cache_dir(fetch.cache).warnings == []

    theirs = Path(snapshot_download(MODEL, cache_dir=tmp_path / "theirs", **options))
    for name in NEEDED:
        assert (folder / name).readlink() == (theirs / name).readlink()
    ours, theirs = content(fetch.model), content(theirs.parents[1])
    tree = f"trees/{hub.commit}.json"
    assert json.loads(ours.pop(tree)) == json.loads(theirs.pop(tree))
    assert ours == theirs


def test_we_read_the_cache_of_huggingface_hub(hub, fetch):
    options = {"allow_patterns": list(NEEDED), "token": False, "endpoint": hub.api.url}
    folder = Path(snapshot_download(MODEL, cache_dir=fetch.cache, **options))
    hub.requests.clear()
    assert fetch() == folder
    assert hub.requests == []


def test_a_partial_snapshot_is_completed_at_its_own_commit(hub, fetch, their_download):
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        folder = their_download(name).parent
    hub.commit = "b2" * 20
    hub.requests.clear()
    assert fetch() == folder
    assert content(folder) == NEEDED
    assert "model.safetensors" not in hub.downloaded()


def test_a_usable_snapshot_runs_with_the_network_down(hub, fetch):
    folder = fetch()
    hub.close()
    (folder / "chat_template.jinja").resolve().unlink()
    assert fetch() == folder
    assert "without chat_template.jinja" in fetch.log
    shutil.rmtree(fetch.model / "trees")
    assert fetch() == folder
    assert "unchecked" in fetch.log
    (folder / "model.safetensors").resolve().unlink()
    assert "check the network" in fetch.error()
    assert "retrying" not in fetch.log


def test_resumes_after_cuts_and_server_errors(hub, fetch):
    hub.faults[STORED] = [cut_after(1000), *[answer(503, b"busy")] * 3, cut_after(500), answer(403)]
    assert content(fetch()) == NEEDED
    assert ranges(hub) == [None, *["bytes=1000-"] * 4, *["bytes=1500-"] * 2]


@pytest.mark.parametrize(
    ("part", "faults"),
    [
        (WEIGHTS, []),
        (WEIGHTS + b"x", []),
        (b"damaged", []),
        (WEIGHTS[:9], [answer(200, WEIGHTS)]),
        (WEIGHTS[:9], [answer(416)]),
        (WEIGHTS[:9], [answer(206, WEIGHTS[5:], Content_Range="bytes 5-299999/300000")]),
    ],
    ids=["whole", "too long", "damaged", "range ignored", "range refused", "wrong range"],
)
def test_resumes_from_any_part(hub, fetch, part, faults):
    fetch.part.parent.mkdir(parents=True)
    fetch.part.write_bytes(part)
    hub.faults[STORED] = list(faults)
    assert content(fetch()) == NEEDED
    assert not fetch.part.exists()


def test_resumes_after_a_kill(hub, fetch, stall):
    process = fetch.start()
    wait_for(process, "model.safetensors 1000 ")
    process.kill()
    process.communicate()
    assert not list(fetch.model.rglob("model.safetensors"))
    assert "HF_HUB_OFFLINE" in fetch.error(HF_HUB_OFFLINE="1")
    assert content(fetch()) == NEEDED
    assert ranges(hub) == [None, "bytes=1000-"]


def test_resumes_after_a_stall(hub, fetch, stall):
    assert content(fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")) == NEEDED
    assert ranges(hub)[-1] == "bytes=1000-"


def test_the_progress_callback_can_cancel(fetch, stall):
    assert fetch.error(MODEL, "--cancel", "model.safetensors") == "cancelled\n"
    assert fetch.part.read_bytes() == WEIGHTS[:1000]


def test_two_processes_share_one_download(hub, fetch, stall):
    first = fetch.start()
    wait_for(first, "model.safetensors 1000 ")
    second = fetch.start()
    wait_for(second, "waiting for another process")
    stall.set()
    assert content(fetch.finish(first)) == content(fetch.finish(second)) == NEEDED
    assert ranges(hub) == [None]


def test_waits_for_the_lock_of_huggingface_hub(hub, fetch):
    with FileLock(fetch.cache / f".locks/models--owner--name/{WEIGHTS_BLOB}.lock"):
        process = fetch.start()
        wait_for(process, "waiting for another process")
        assert ranges(hub) == []
    assert content(fetch.finish(process)) == NEEDED


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (STORED, WEIGHTS[::-1], "does not match its listed hash"),
        (STORED, WEIGHTS + b"x", "longer than the 300000 bytes"),
        ("/tokenizer.json", SETTINGS["tokenizer.json"].upper(), "does not match its listed hash"),
    ],
    ids=["sha256", "size", "git sha1"],
)
def test_wrong_content_is_never_kept(hub, fetch, path, body, cause):
    hub.faults[path] = [answer(200, body)] * 9
    assert cause in fetch.error()
    assert body not in content(fetch.cache).values()
    assert not (fetch.model / "refs").exists()


def test_the_token_stays_with_the_hub(hub, fetch):
    hub.faults[STORED] = [answer(302, Location=hub.api.url + "/back")]
    hub.faults["/back"] = [answer(200, WEIGHTS)]
    fetch("legacy", HF_TOKEN="hf_abc\n")
    assert hub.requests[-1][1] == "/back"
    for server, path, headers in hub.requests:
        left = server == hub.store.url or path == "/back"
        assert headers["Authorization"] == (None if left else "Bearer hf_abc")


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer hf_file"),
        ({"HF_TOKEN": "hf_variable"}, "Bearer hf_variable"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_file(hub, fetch, variables, sent):
    fetch.cache.mkdir(parents=True)
    (fetch.cache.parent / "token").write_bytes(b"hf_file\r\n")
    fetch(**variables)
    assert hub.requests[0][2]["Authorization"] == sent


def test_a_public_model_comes_in_spite_of_an_expired_token(hub, fetch):
    hub.expired_token = "hf_old"
    assert content(fetch(HF_TOKEN="hf_old")) == NEEDED
    assert fetch.log.count("warning: the hub does not accept the token in HF_TOKEN") == 1
    assert [bool(headers["Authorization"]) for _, _, headers in hub.requests].count(True) == 1
    assert "replace the token" in fetch.error("owner/private", HF_TOKEN="hf_old")


def test_a_rate_limit_is_waited_out(hub, fetch):
    limits = {"RateLimit": '"pages";r=9;t=50, "api";r=0;t=0'}
    hub.faults["/revision/main"] = [lambda request: request.reply(429, headers=limits)]
    assert content(fetch()) == NEEDED
    assert "retrying in 1 s" in fetch.log

    limits["RateLimit"] = '"api";r=0;t=280'
    hub.faults["/revision/next"] = [lambda request: request.reply(429, headers=limits)]
    with fetch.start(f"{MODEL}@next") as process:
        warning = process.stderr.readline()
        process.kill()
    assert "retrying in 281 s" in warning


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_TOKEN", "a\r\nX-More: b"), ("HF_ENDPOINT", "hub"), ("HF_HUB_DOWNLOAD_TIMEOUT", "soon")],
)
def test_a_bad_variable_is_named(hub, fetch, variable, value):
    assert variable in fetch.error(**{variable: value})
    assert hub.requests == []


@pytest.mark.parametrize(
    ("fault", "token", "cause"),
    [
        (answer(401), "", "no such model"),
        (answer(404), "hf_abc", "no such model"),
        (answer(401), "hf_abc", "does not accept the token in HF_TOKEN"),
        (answer(401, X_Error_Code="GatedRepo"), "", "gated; ask for access"),
        (answer(403, X_Error_Code="GatedRepo"), "hf_abc", "owns the token in HF_TOKEN"),
        (answer(403, X_Error_Message="No.\x1b"), "", "denies access (HTTP 403: No.?)"),
        (answer(429), "", "HTTP 429; try again later"),
        (answer(200, b"<html>Log in"), "", "does not answer as a model hub"),
        (answer(200, b'{"sha": "../../../x"}'), "", "not 40 hexadecimal digits"),
        (answer(302, Location="main"), "", "redirects more than"),
    ],
)
def test_refusals_name_the_cause(hub, fetch, fault, token, cause):
    hub.faults["/revision/main"] = [fault] * 20
    message = fetch.error(HF_TOKEN=token)
    assert MODEL in message
    assert cause in message
    assert "hf_abc" not in fetch.log
    assert not fetch.cache.exists()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"lfs": {"oid": "../../../../escaped"}}, "not 64 hexadecimal digits"),
        ({"lfs": {"oid": "*" * 64}}, "gated"),
        ({"size": -1}, "not a possible count of bytes"),
        ({"size": 10**15}, "free some space, or set HF_HUB_CACHE"),
    ],
)
def test_listed_weights_that_cannot_be_fetched(hub, fetch, entry, cause):
    hub.overrides["model.safetensors"] = entry
    assert cause in fetch.error()
    assert ranges(hub) == []


def test_pytorch_weights_stand_in_for_safetensors(hub, fetch):
    del hub.files["model.safetensors"]
    assert content(fetch()) == SETTINGS | {"pytorch_model.bin": b"and again"}


def test_a_repository_without_weights_is_refused_before_any_download(hub, fetch):
    del hub.files["model.safetensors"], hub.files["pytorch_model.bin"]
    assert "only such files as consolidated.safetensors" in fetch.error()
    assert hub.downloaded() == set()


GGUF_FILES = [
    *("m-BF16.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K.gguf", "m.f16.gguf"),
    *("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"),
    *("mmproj-BF16.gguf", "mmproj-F16.gguf", "imatrix.gguf"),
]


@pytest.fixture
def gguf_hub(hub):
    hub.files = {name: name.encode() for name in [*GGUF_FILES, "config.json"]}
    return hub


@pytest.mark.parametrize(
    ("tag", "options", "expected"),
    [
        ("", [], ["m-Q4_K_M.gguf"]),
        (":q4_k_m@main", [], ["m-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", [], ["m-UD-Q4_K_M.gguf"]),
        (":Q4_K", ["--projector"], ["m-Q4_K.gguf", "mmproj-F16.gguf"]),
        (":F16", [], ["m.f16.gguf"]),
        (":m-BF16.gguf", [], ["m-BF16.gguf"]),
        (":Q8_0", [], GGUF_FILES[5:7]),
        (":m-Q8_0-00002-of-00002.gguf", ["--no-weights"], GGUF_FILES[5:6]),
    ],
)
def test_a_tag_picks_one_gguf_model(gguf_hub, fetch, tag, options, expected):
    file = fetch(MODEL + tag, *options)
    assert file.read_bytes() == expected[0].encode()
    assert gguf_hub.downloaded() == set(expected)
    gguf_hub.requests.clear()
    assert fetch(MODEL + tag, *options) == file
    assert gguf_hub.requests == []


def test_gguf_models_that_cannot_be_had(gguf_hub, fetch):
    error = fetch.error(f"{MODEL}:Q5_0")
    assert "no GGUF file of type Q5_0" in error
    assert "m-Q4_K.gguf" in error
    assert "mmproj" not in error
    assert "imatrix" not in error
    del gguf_hub.files[GGUF_FILES[6]]
    assert "00002-of-00002.gguf, which the repository lacks" in fetch.error(f"{MODEL}:Q8_0")
    assert gguf_hub.downloaded() == set()


def test_a_lattice_type_is_refused_before_any_request(gguf_hub, fetch, nybble):
    gguf_hub.files["m-UD-IQ2_XS.gguf"] = b"GGUF"
    env = fetch.env | {"HF_HUB_CACHE": fetch.cache}
    for tag in ("IQ2_XS", "ud-iq2_xs@main", "m-UD-IQ2_XS.gguf"):
        assert "lattice" in nybble("info", f"{MODEL}:{tag}", env=env, status=1).stderr
    assert gguf_hub.requests == []


def test_safetensors_come_before_gguf_unless_a_tag_is_given(hub, fetch):
    assert "leave out :Q4_0" in fetch.error(f"{MODEL}:Q4_0")
    hub.files["m-Q4_0.gguf"] = b"GGUF"
    assert fetch(f"{MODEL}:Q4_0").read_bytes() == b"GGUF"
    assert content(fetch()).keys() == {*NEEDED, "m-Q4_0.gguf"}


def test_a_gguf_file_that_huggingface_hub_cached_works_offline(gguf_hub, fetch, their_download):
    theirs = their_download("m.f16.gguf")
    assert fetch(f"{MODEL}:F16", HF_HUB_OFFLINE="1") == theirs
    assert "HF_HUB_OFFLINE" in fetch.error(f"{MODEL}:Q4_K", HF_HUB_OFFLINE="1")
    fetch(f"{MODEL}:F16")
    theirs.write_bytes(b"cut")
    assert fetch(f"{MODEL}:F16").read_bytes() == b"m.f16.gguf"


@pytest.mark.parametrize("name", ["../../../x.safetensors", "{}/x.safetensors", "..\\x", "a//x"])
def test_shard_names_cannot_leave_the_snapshot(hub, fetch, tmp_path, name):
    name = name.format(tmp_path)
    shard(hub, [name])
    hub.files[name] = b"escaped"
    assert "not a plain path" in fetch.error()
    assert b"escaped" not in content(tmp_path).values()


def test_template_names_cannot_leave_the_snapshot(hub, fetch, tmp_path):
    hub.files["additional_chat_templates/../../../x.jinja"] = b"escaped"
    assert "not a plain path" in fetch.error()
    assert b"escaped" not in content(tmp_path).values()


def test_a_cache_that_cannot_be_written(fetch, tmp_path):
    (tmp_path / "file").touch()
    assert f"cannot write {tmp_path}/file" in fetch.error(HF_HUB_CACHE=str(tmp_path / "file"))


def test_certificates(fetch, tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(NEEDED, tls)
    try:
        fetch.env["HF_ENDPOINT"] = hub.api.url
        assert "set SSL_CERT_FILE" in fetch.error()
        assert content(fetch(MODEL, "--no-weights", SSL_CERT_FILE=certificate)) == SETTINGS
        # The mock's file server speaks plain HTTP.
        message = fetch.error(CURL_CA_BUNDLE=certificate)
        assert "redirects to an unsafe address" in message
        assert "secret" not in message
    finally:
        hub.close()


@pytest.mark.parametrize("weights", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_real_download(driver, tmp_path, smollm2, weights):
    if os.environ.get("HF_HUB_OFFLINE", "0") != "0":
        pytest.skip("HF_HUB_OFFLINE is set")
    arguments = ["HuggingFaceTB/SmolLM2-135M-Instruct", *([] if weights else ["--no-weights"])]
    folder = Path(driver("hub_driver")(*arguments, env={"HF_HUB_CACHE": tmp_path}).stdout)
    assert folder.is_relative_to(tmp_path)
    assert (folder / "model.safetensors").exists() == weights
    for name in ["config.json", "tokenizer.json", *["model.safetensors"] * weights]:
        assert (folder / name).readlink() == (smollm2 / name).readlink()
        assert (folder / name).read_bytes() == (smollm2 / name).read_bytes()
    shutil.rmtree(tmp_path)
