"""A real model finds a fact from early in a long prompt, in each smaller cache."""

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
CACHES = ["f16", "int8", "fp8", "int4"]


class Reader:
    """Python's reference manual with the facts in its first quarter, as long as the context allows.

    SmolLM2-135M finds nothing that lies 8,000 tokens back, whatever its cache.
    """

    def __init__(self, folder, kv_cache, context, facts):
        self.model = package.load(
            folder, kv_cache=kv_cache, context=context, cache_tokens=2 * context
        )
        manual = " ".join(topics[name] for name in ("types", "compound", "execmodel"))
        filler = self.model.tokenize(" ".join(manual.split()))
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
    fact = dict([next(iter(WORDS.items()))])
    reader = Reader(saved_smollm2, kv_cache, 384, fact)
    assert reader.found(fact) == 1
    assert reader.found(fact, compress_cache=96) == 1
    assert reader.found(fact, compress_cache=33) == 0  # which keeps little more than the question


@pytest.mark.slow
@pytest.mark.parametrize("kv_cache", CACHES)
def test_in_the_full_context(saved_smollm2, kv_cache):
    """With -s, it prints the counts that docs/long-context.md has."""
    reader = Reader(saved_smollm2, kv_cache, 8192, WORDS | NUMBERS)
    for kept in (0, 1024):
        words, numbers = reader.found(WORDS, kept), reader.found(NUMBERS, kept)
        print(f"{kv_cache}, compress_cache={kept}: {words} words, {numbers} numbers", flush=True)
        assert words > 0
