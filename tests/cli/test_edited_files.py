"""Files that people edit give the same result however their editor saved them."""

import json
import shutil

import pytest
import vision_models

TEXT = "The café opens at nine.\nIt is a fine day.\n\nRivers run to the sea.\n" * 3
FORMS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "lone returns": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.fixture(scope="module")
def results(nybble, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    vision_models.Qwen2Vl(source)
    files = {
        path.name: json.dumps(json.loads(path.read_text()), indent=1)
        for path in source.glob("*.json")
    }
    files["generation_config.json"] = '{\n"do_sample": true,\n"top_k": 5.0\n}'
    files["chat_template.jinja"] = "{% for m in messages %}\né {{ m.content }}\n{% endfor %}\n"
    files["schema"] = '{\n"enum": ["Zürich", "Genève"]\n}'
    files["text"] = TEXT

    def of(save):
        model = shutil.copytree(source, tmp_path_factory.mktemp("edited") / "model")
        for name, text in files.items():
            (model / name).write_bytes(save(text))
        common = [model, "--threads", 1]
        asked = ["-p", "Hi", "-n", 20, "--seed", 1, "--json-schema", model / "schema", "--json"]
        reply = nybble.json("run", *common, *asked)
        scores = nybble.json("perplexity", *common, "--text", model / "text", "--json")
        saved = model.with_name("saved")
        nybble("convert", *common, saved, "--calibrate", model / "text", "--skip-divergence")
        weights = (saved / "nybble.safetensors").read_bytes()
        return reply["prompt_token_ids"], reply["logprobs"], scores, hash(weights)

    return of, of(str.encode)


@pytest.mark.parametrize("form", FORMS)
def test_encodings_and_line_ends_change_nothing(results, form):
    of, plain = results
    assert of(FORMS[form]) == plain
