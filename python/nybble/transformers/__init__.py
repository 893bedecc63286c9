"""IPEX-LLM's Auto classes. Needs torch and transformers; see docs/reference/migrating.md."""

from nybble.transformers.auto import AutoClass

__all__ = [
    "AutoModel",
    "AutoModelForCausalLM",
    "AutoModelForImageTextToText",
    "AutoModelForMaskedLM",
    "AutoModelForMultipleChoice",
    "AutoModelForNextSentencePrediction",
    "AutoModelForQuestionAnswering",
    "AutoModelForSeq2SeqLM",
    "AutoModelForSequenceClassification",
    "AutoModelForSpeechSeq2Seq",
    "AutoModelForTokenClassification",
    "AutoModelForVision2Seq",
]


class AutoModel(AutoClass): ...


class AutoModelForCausalLM(AutoClass): ...


class AutoModelForImageTextToText(AutoClass): ...


class AutoModelForMaskedLM(AutoClass): ...


class AutoModelForMultipleChoice(AutoClass): ...


class AutoModelForNextSentencePrediction(AutoClass): ...


class AutoModelForQuestionAnswering(AutoClass): ...


class AutoModelForSeq2SeqLM(AutoClass): ...


class AutoModelForSequenceClassification(AutoClass): ...


class AutoModelForSpeechSeq2Seq(AutoClass): ...


class AutoModelForTokenClassification(AutoClass): ...


class AutoModelForVision2Seq(AutoClass): ...
