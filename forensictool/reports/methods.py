"""The methods behind a report's conclusions in lay terms, and their error rates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forensictool.analyses import get_analysis
from forensictool.analyses.base import Summary
from forensictool.inference import whisper
from forensictool.inference.model_file import ModelFile, find_used_detector
from forensictool.records import Detection, Figure, Localization, Result, Trace
from forensictool.records.provenance import Provenance
from forensictool.reports.error_rates import has_shipped_model, load_error_rates
from forensictool.reports.messages import summarize_result

_EXPLANATIONS = {
    "search": (
        "Search of the archive",
        "Each half second of a video is reduced to a short code that survives recompression and cropping. "
        "Similar codes propose candidates. A candidate counts as a match only if its frames line up with "
        "the questioned video's and show the same movement, the same audio or, if still, the same detail.",
    ),
    "comparison": (
        "Comparison",
        "Each frame of the questioned video is paired with the frame of the reference video that it shows. "
        "Gaps and jumps in that pairing reveal cuts and insertions. The reference frame is given the same "
        "framing, colours and sharpness, and the two are subtracted; what is left beyond the effects of "
        "compression is reported as a differing area. The audio waveforms are compared in the same way, "
        "allowing for changes of volume and tone.",
    ),
    "transcript": (
        "Transcript",
        "Where a speech detector hears a voice in a changed interval, the speech recognition model Whisper "
        f"({whisper.REPOSITORY}) writes down the words. The transcript only describes a finding, and never "
        "decides one.",
    ),
    "provenance": (
        "Content Credentials",
        "Some cameras and AI services attach a digitally signed statement of how a file was made (C2PA). "
        "The signature is checked against the file's bytes, and the signer against a list of trusted "
        "authorities. This check is exact, so it has no error rate; the statement is the signer's own.",
    ),
    "detector": (
        "Forgery detector",
        "A neural network, trained on genuine and forged faces, scores the faces in a sample of frames. It "
        "needs no reference video, but it is weaker evidence than a comparison, and misses many forgeries.",
    ),
    "generated": (
        "Test for generated video",
        "A classifier, trained on genuine and AI-generated clips, scores the centre of a few whole frames. "
        "It judges how they look, so polished genuine footage can score high and a new generator low. It is "
        "weaker evidence than a comparison or a trusted signature.",
    ),
}
_TOTAL_SUBSETS = ("edited pairs", "benign pairs")
_SEARCH_RATES = (
    ("random chains", "copies whose original comes first"),
    ("random chains: hard negative", "left-out clips with no match"),
    ("screenshots", "copies whose original comes first"),
    ("screenshots: hard negative", "left-out clips with no match"),
)
_TESTED_EDITS = {  # by `Finding.kind`: the kinds of edit of `ftool evaluate localize` that it reports
    "face": ("face-swap", "mouth-swap"),
    "cut": ("cut",),
    "audio": ("audio-dubbed", "audio-replaced-by-other-speaker", "audio-replaced-by-same-speaker"),
    "replace": ("replacement",),
    "insert": ("insert",),
    "reorder": ("reorder",),
    "other": ("changed-digit", "small-removal", "small-splice", "large-removal", "large-splice"),
    "repeat": ("repeat",),
    "freeze": ("freeze",),
    "reverse": ("reversal",),
    "speed": ("large-speed-change",),
    "added-audio": ("audio-voice-added", "audio-music-added"),
    "overlay": ("caption", "translucent-watermark"),
}


class ErrorRateTable(NamedTuple):
    title: str
    description: str
    rates: Sequence[Figure]


def explain_methods(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Return the title and explanation of each method that any of `results` used."""
    used = {name for result in results for name in _list_methods(result)}
    return [explanation for name, explanation in _EXPLANATIONS.items() if name in used]


def list_error_rate_tables(results: Sequence[Result]) -> list[ErrorRateTable]:
    """The detector's rates are in its model file, and have another form."""
    used, tables = {name for result in results for name in _list_methods(result)}, []
    if "comparison" in used and has_shipped_model(results, "localizer"):
        kinds = {finding.kind for result in results for finding in summarize_result(result).findings}
        subsets = {f"edited pairs: {edit}" for kind in kinds for edit in _TESTED_EDITS.get(kind, ())}
        rates = [
            rate
            for rate in load_error_rates("localize")
            if rate.data in _TOTAL_SUBSETS or (rate.data in subsets and rate.name == "called no-difference")
        ]
        description = (
            "Measured on real footage that passed through one to three random conversions, such as "
            "recompression or reframing, with one synthetic edit (edited pairs) or none (benign pairs). "
            "“Overlaid” means that only text, graphics or audio were added. "
            "Other footage may give other rates."
        )
        tables.append(ErrorRateTable("Error rates of the comparison", description, rates))
    if "search" in used and has_shipped_model(results, "hasher"):
        rates = [rate for rate in load_error_rates("trace") if (rate.data, rate.name) in _SEARCH_RATES]
        description = (
            "These rows count correct answers, on converted copies and on screenshots. A hard negative looks "
            "like an indexed video but is other footage, so the correct answer for it is no match."
        )
        tables.append(ErrorRateTable("Error rates of the search", description, rates))
    if rates := _load_generated_rates(results):
        description = (
            "Measured by cross-validation, on generators and sources of genuine footage that were left out "
            "of training in turn. The thresholds were set on the same clips, so the rates are optimistic, "
            "above all for newer generators."
        )
        tables.append(ErrorRateTable("Error rates of the test for generated video", description, rates))
    if "transcript" in used:
        description = (
            "Measured on edits of 1 to 3 seconds in real speech, against the same model's transcript of the "
            "whole recording. That transcript has errors too, more so in noise and outside English."
        )
        tables.append(
            ErrorRateTable("Error rates of the transcript", description, load_error_rates("speech"))
        )
    return tables


def describe_basis(result: Result, summary: Summary, detector: ModelFile | None) -> list[tuple[str, str]]:
    """Return a title and a short text for the method that the conclusion rests on, and its error rates."""
    used = set(_list_methods(result))
    if used == {"provenance"} or any(finding.kind == "declaration" for finding in summary.findings[:1]):
        return [("Method", _EXPLANATIONS["provenance"][1])]
    if "comparison" in used and summary.outcome not in ("manipulated", "generated"):
        parts = get_analysis(result).list_parts(result)
        has_audio = any(isinstance(part, Localization) and part.audio.compared_fraction for part in parts)
        method = (
            f"The two files were aligned and compared, frame by frame{' and in their audio' * has_audio}."
        )
        rows = [("Method", method)]
        if has_shipped_model([result], "localizer"):
            rates = {(rate.data, rate.name): rate for rate in load_error_rates("localize")}
            accused = _format_rate(rates["benign pairs", "called altered"])
            missed = _format_rate(rates["edited pairs", "called no-difference"])
            text = f"In tests it called {accused} unedited copies altered, and missed {missed} edits."
            rows.append(("Error rates", text))
        return rows
    if "generated" in used and summary.outcome == "generated":
        rows = [("Method", "A classifier scored a sample of whole frames, without a reference video.")]
        counts = [f"{rate.data}, {_format_rate(rate)}" for rate in _load_generated_rates([result])[:2]]
        return rows + [("Error rates", f"Looked generated in tests: {'; '.join(counts)}.")] * bool(counts)
    if "detector" in used and detector and summary.outcome != "generated":
        method = "A neural network scored the faces in a sample of frames, without a reference video."
        return [("Method", method), ("Error rates", _describe_detector_errors(detector))]
    return []


def _list_methods(result: Result) -> Iterator[str]:
    for part in get_analysis(result).list_parts(result):
        if isinstance(part, Trace) and part.outcome:
            yield "search"
        elif isinstance(part, Detection) and part.outcome:
            yield "detector"
            if part.generated and part.generated.frames:
                yield "generated"
        elif isinstance(part, Provenance) and part.outcome not in (None, "absent"):
            yield "provenance"
        elif isinstance(part, Localization) and part.segments:
            yield "comparison"
            yield from ("transcript" for _ in part.speech[:1])


def _load_generated_rates(results: Sequence[Result]) -> list[Figure]:
    """Return the rates in the header of the model that scored whole frames. The first two are the totals."""
    methods = (result.method for result in results if "generated" in _list_methods(result))
    model = find_used_detector(methods, "generated")
    return [Figure(**rate) for rate in model.training.get("rates", ())] if model else []


def _format_rate(rate: Figure) -> str:
    return f"{round(rate.value * rate.files)} of {rate.files} ({rate.value:.1%})"


def _describe_detector_errors(detector: ModelFile) -> str:
    if not (measured := detector.training.get("outcomes")):
        return "This model's error rates were not recorded."
    counts = [f"{name}, {values[0]} of {sum(values)}" for name, values in measured["counts"].items()]
    return f"Called manipulated in tests: {'; '.join(counts)}."
