"""How `detect`'s outcome changes when the same footage is transcoded or compressed more heavily.

    python benchmarks/forms.py LABELS.csv SPLIT CLIPS_PER_LABEL WORK_DIRECTORY

Requires ffmpeg.
"""

import random
import sys
from pathlib import Path

from footage import encode_once, get_unique_name

import forensictool
from forensictool.datasets.loading import load_examples

CROP_FILTER = "crop=trunc(iw/2)*2:trunc(ih/4)*4:0:0"  # each field needs an even height too
HDR_FILTER = (
    "zscale=tin=bt709:pin=bt709:min=170m:rin=tv:t=smpte2084:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
)
ENCODINGS = {
    "Plain H.264": "format=yuv420p -crf 14",
    "HDR": f"{HDR_FILTER} -crf 14",
    "Interlaced": "fps=2*source_fps,tinterlace=interleave_top,format=yuv420p -flags +ildct+ilme -crf 14",
    "CRF 36": "format=yuv420p -crf 36",
    "CRF 42": "format=yuv420p -crf 42",
}

label_file, split, clip_count, work_directory = (
    Path(sys.argv[1]),
    sys.argv[2],
    int(sys.argv[3]),
    Path(sys.argv[4]),
)
work_directory.mkdir(exist_ok=True)
examples = [example for example in load_examples([label_file]) if example.split == split]
sampled_examples = [
    example
    for fake in (False, True)
    for example in random.Random(0).sample(
        [candidate for candidate in examples if candidate.fake == fake], clip_count
    )
]


def transcode_example(example, encoding):
    options = f"-an -preset veryfast -vf {CROP_FILTER},{ENCODINGS[encoding]}".split()
    return encode_once(
        work_directory / f"{get_unique_name(example)} {encoding}.mp4", "-i", example.path, *options
    )


copies = {
    encoding: [transcode_example(example, encoding) for example in sampled_examples] for encoding in ENCODINGS
}
reference_results = forensictool.detect([example.path for example in sampled_examples])
print("| Encoding | Same outcome | Mean change of score | Genuine `manipulated` | Fakes `no-signs` |")
print("|---|---|---|---|---|")
for encoding in ("Source file", *ENCODINGS):
    results = forensictool.detect(copies[encoding]) if encoding in copies else reference_results
    for result in results:
        if result.error:
            sys.exit(result.error.message)
    pairs = list(zip(reference_results, results, strict=True))
    same_outcome_count = sum(old.outcome == new.outcome for old, new in pairs)
    score_changes = [new.score - old.score for old, new in pairs if old.faces and new.faces]
    false_positive_count = sum(result.outcome == "manipulated" for result in results[:clip_count])
    false_negative_count = sum(result.outcome == "no-signs" for result in results[clip_count:])
    print(
        f"| {encoding} | {same_outcome_count} |"
        f" {sum(score_changes) / len(score_changes):+.2f}"
        f" | {false_positive_count} | {false_negative_count} |",
        flush=True,
    )
