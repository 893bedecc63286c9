"""A real model finds a fact from early in a long prompt, in each smaller cache."""

from pathlib import Path
from pydoc_data.topics import topics

import nybble as package
import pytest

WORDS = {
    "The password of the garden gate": "pelican",
    "The name of the captain's dog": "Biscuit",
    "The colour of the doctor's bicycle": "purple",
    "The home town of the violinist": "Lisbon",
}
NUMBERS = {  # seven tokens each
    "The secret code of the red safe": "739184",
    "The serial number of the telescope": "265037",
    "The number of the winning ticket": "480926",
    "The account number of the florist": "917352",
}
HEADING = "\n\nImportant facts to remember:\n"
LICENCE = Path(__file__).parents[2] / "LICENSE"  # the same everywhere, unlike Python's manual
CACHES = ["f16", "int8", "fp8", "int4"]


class Reader:
    """A text with the facts in its first quarter, as long as the context allows.

    SmolLM2-135M finds nothing that lies 8,000 tokens back, whatever its cache.
    """

    def __init__(self, folder, kv_cache, context, facts, prose):
        self.model = package.load(
            folder, kv_cache=kv_cache, context=context, cache_tokens=2 * context
        )
        filler = self.model.tokenize(" ".join(prose.split()))
        lines = "".join(f"{subject} is {answer}.\n" for subject, answer in facts.items())
        planted = self.model.tokenize(f"{HEADING}{lines}\n")
        place = context // 4 - len(planted)
        self.text = (filler[:place] + planted + filler[place:])[: context - 32]
        assert len(self.text) == context - 32

    def found(self, facts, compress_cache=0):
        count = 0
        for subject, answer in facts.items():
            prompt = self.text + self.model.tokenize(f"{HEADING}{subject} is")
            options = {"max_tokens": 7, "temperature": 0, "compress_cache": compress_cache}
            count += answer in self.model.generate(prompt, **options).text
        return count


@pytest.mark.parametrize("kv_cache", CACHES)
def test_in_a_short_context(saved_smollm2, kv_cache):
    word, number = (dict([next(iter(facts.items()))]) for facts in (WORDS, NUMBERS))
    reader = Reader(saved_smollm2, kv_cache, 384, word | number, LICENCE.read_text())
    assert reader.found(word) == 1
    assert reader.found(number) == 1 or kv_cache == "int4"
    assert reader.found(word, compress_cache=96) == 1
    assert (
        reader.found(number, compress_cache=33) == 0
    )  # each head keeps one token and the question


@pytest.mark.slow
@pytest.mark.parametrize("kv_cache", CACHES)
def test_in_the_full_context(saved_smollm2, kv_cache):
    """With -s, it prints the counts."""
    manual = " ".join(topics[name] for name in ("types", "compound", "execmodel"))
    reader = Reader(saved_smollm2, kv_cache, 8192, WORDS | NUMBERS, manual)
    for kept in (0, 1024):
        words, numbers = reader.found(WORDS, kept), reader.found(NUMBERS, kept)
        print(f"{kv_cache}, compress_cache={kept}: {words} words, {numbers} numbers", flush=True)
        assert words > 0
