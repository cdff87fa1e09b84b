"""Writes label files of the test split of `detector-faces`, for `ftool evaluate detect`.

    python benchmarks/detector_test_lists.py --data LABELS.csv... --out DIRECTORY

`test.csv` lists the split as it is. `test-crf32.csv` lists a copy of each of its genuine videos, cropped to
its panel and encoded with x264 at CRF 32. Requires ffmpeg.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

from forensictool import progress
from forensictool.datasets.example import WHOLE_FILE
from forensictool.datasets.label_writer import write_label_file
from forensictool.datasets.loading import load_examples
from forensictool.datasets.panel_clip import open_panel
from forensictool.evaluation.ffmpeg_program import apply_filter_graph
from forensictool.training.holdout import hold_out_sources
from forensictool.training.recipe import DetectorRecipe, read_recipe

CRF = 32


def is_video(example):
    with open_panel(example.path, example.panel) as clip:
        return len(clip) > 1


def recompress_panel(example, target):
    """Encode the panel of `example` to the file `target`, and return the example of that copy."""
    (x, y, width, height), start_s, end_s = example.panel
    trim = f"trim=start={start_s}" + f":end={end_s}" * math.isfinite(end_s)
    graph = f"{trim},setpts=PTS-STARTPTS,crop=iw*{width}:ih*{height}:iw*{x}:ih*{y}"
    apply_filter_graph(example.path, graph, target, CRF)
    return replace(example, path=target, panel=WHOLE_FILE, checkout=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    directory = arguments.out.absolute()
    directory.mkdir(parents=True, exist_ok=True)
    recipe = read_recipe(DetectorRecipe, "detector", "detector-faces", None)
    examples = load_examples(arguments.data, allow_panels=True, default_split="train")
    examples = [example for example in hold_out_sources(examples, recipe.data) if example.split == "test"]
    write_label_file(examples, directory / "test.csv")
    copies = [
        recompress_panel(example, directory / f"{index}.mp4")
        for index, example in enumerate(progress.track_items(examples, "Encoding"))
        if not example.fake and is_video(example)
    ]
    write_label_file(copies, directory / f"test-crf{CRF}.csv")


if __name__ == "__main__":
    main()
