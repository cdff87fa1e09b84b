"""The API function of `ftool evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from forensictool import progress
from forensictool.datasets.example import Split
from forensictool.datasets.loading import load_examples
from forensictool.errors import DataError
from forensictool.evaluation import ffmpeg_program
from forensictool.evaluation.chains.protocol import evaluate_chains
from forensictool.evaluation.localize_protocol import evaluate_localize
from forensictool.evaluation.trace_chains import evaluate_trace_chains
from forensictool.evaluation.trace_protocol import evaluate_trace
from forensictool.files import Paths, StrPath, to_optional_path, to_paths
from forensictool.options import require_choice
from forensictool.records import Bits, Device, Evaluation

_PAIRS_PER_COPY = 5


def evaluate(
    task: Literal["detect", "generated", "trace", "localize"],
    data: Paths,
    *,
    split: Split | Literal["all"] | None = None,
    plots: StrPath | None = None,
    save_model: StrPath | None = None,
    copies: int = 10,
    bits: Sequence[Bits] = (512,),
    pairs: int | None = None,
    seed: int = 0,
    keep: StrPath | None = None,
    model: StrPath | None = None,
    device: Device = "auto",
    jobs: int | None = None,
) -> Evaluation:
    """Measure a command on labelled data, with its default options.

    `split` defaults to `test` where the data has one, and otherwise to every file.
    `plots` is a directory for `detect`'s ROC curves and t-SNE. `copies` is the number of each seeded edit
    `trace` and `localize` are given, and `bits` the code lengths that `trace` is tried at.
    `pairs` is the number of random pairs of each class, by default 5 times `copies`: benign and edited for
    `localize`, and copies and left-out queries for `trace`. `seed` determines them, and `keep` is a directory
    in which they are kept and reused.
    `save_model` is a directory for a copy of the detector with the measured error rates in its header.
    """
    require_choice("task", task, ("detect", "generated", "trace", "localize"))
    if pairs is not None and pairs < 0:
        raise ValueError(f"pairs must be at least 0, not {pairs}")
    paths = to_paths(data)
    is_detection = task in ("detect", "generated")
    all_examples = load_examples(paths, allow_panels=is_detection)
    selected_split = split or ("test" if any(example.split == "test" for example in all_examples) else "all")
    examples = [example for example in all_examples if selected_split in ("all", example.split)]
    if not any(is_detection or example.original or not example.fake for example in examples):
        required = "files" if is_detection else "genuine files, or fakes that name their original"
        raise DataError(
            "no-data",
            f"{paths[0]}: split {selected_split!r} has no {required}. Check the labels and --split.",
        )
    if task == "generated":
        from forensictool.evaluation.generated_protocol import evaluate_generated

        return evaluate_generated(examples, model, device, jobs)
    options: dict[str, Any] = {"model": model, "device": device, "jobs": jobs}
    if task == "detect":
        from forensictool.evaluation.detect_protocol import evaluate_detect

        return evaluate_detect(examples, to_optional_path(plots), to_optional_path(save_model), options)
    pair_count = _PAIRS_PER_COPY * copies if pairs is None else pairs
    if (copies or pair_count) and not ffmpeg_program.is_installed():
        progress.emit_notice(
            "The seeded edits are left out, because they need the ffmpeg program. Install it."
        )
        copies = pair_count = 0
    with TemporaryDirectory() as directory:
        if task == "trace":
            chains = evaluate_trace_chains(examples, pair_count, seed, Path(keep or directory), options)
            if chains.results and not copies and not any(example.original for example in examples):
                return chains
            others = evaluate_trace(examples, all_examples, copies, bits, Path(directory), options)
        else:
            chains = evaluate_chains(examples, pair_count, seed, Path(keep or directory), options)
            others = evaluate_localize(examples, copies, bool(chains.results), Path(directory), options)
    return Evaluation(chains.figures + others.figures, chains.results + others.results)
