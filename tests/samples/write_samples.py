"""Writes a store and a report with the installed release: `write_samples.py DIRECTORY [--models]`.

The report records absolute paths, so write to a neutral directory, and copy it to `release-VERSION` here.
Needs `examples/` on PYTHONPATH.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from synthetic_case import animate_image, load_sample_image, swap_face, write_video

import forensictool

SCHEDULE = "schedule = {steps = 2, learning_rate = 1e-3}"
RECIPES = {
    "detector": "pairs_per_step = 2\nfaces_per_video = 2\n"
    'network = {encoder = "test_efficientnet", image_size = 64, branch_width = 4, mask_widths = [4]}',
    "hasher": 'extends = "hasher"\ngroups_per_step = 2\n'
    "network = {image_size = 32, widths = [4, 4, 4, 4], depths = [1, 1, 1, 1], heads = [1, 1, 1, 1]}",
    "localizer": 'extends = "localizer"\nruns_per_step = 2\n'
    "network = {widths = [8, 8, 16, 64], depths = [1, 1, 1, 1], decoder_width = 4}",
}


def write_media():
    frames = animate_image(load_sample_image("admiral"), 2)[:, ::2, ::2]
    write_video(Path("original.mp4"), frames, crf=24)
    write_video(
        Path("suspect.mp4"), animate_image(swap_face(load_sample_image("admiral")), 2)[10:, ::2, ::2], crf=26
    )


def write_store_and_report(temporary_directory):
    results = [
        *forensictool.index("original.mp4", store="store"),
        *forensictool.examine("suspect.mp4", store="store"),
        *forensictool.trace("suspect.mp4", store="store"),
        *forensictool.detect(["original.mp4", "missing.mp4"], frames=1),
        *forensictool.frames("original.mp4", temporary_directory / "frames", count=1),
        *forensictool.provenance("suspect.mp4"),
        *forensictool.cluster(["original.mp4", "suspect.mp4"]),
        forensictool.localize("suspect.mp4", "original.mp4"),
    ]
    forensictool.write_report(results, "report", case="sample")


def write_models(temporary_directory):
    """Also records each model's output on a fixed input."""
    import torch

    from forensictool.inference import torch_backend
    from forensictool.inference.model_file import find_model

    rows = ["path,label,original,split", "original.mp4,real,,train", "suspect.mp4,fake,original.mp4,train"]
    for take, (name, split) in enumerate([("cat", "train"), ("astronaut", "val"), ("astronaut", "val")]):
        path = write_video(
            temporary_directory / f"{take}.mp4", animate_image(load_sample_image(name), 1, take)
        )
        rows.append(f"{path},real,,{split}")
    (labels := Path("labels.csv")).write_text("\n".join(rows))
    outputs = {}
    for kind, settings in RECIPES.items():
        (recipe := temporary_directory / "small.toml").write_text(f'kind = "{kind}"\n{settings}\n{SCHEDULE}')
        trained = forensictool.train(kind, labels, recipe=recipe, out=temporary_directory / kind)
        module = torch_backend.load_merged_module(find_model(kind, trained.weights.move_into(".")))
        shape = module.build_example_input()[0].shape
        outputs[kind] = (
            module((torch.arange(shape.numel()) * 7 % 251).byte().view(shape)).flatten()[:2].tolist()
        )
    labels.unlink()
    Path("model-outputs.json").write_text(json.dumps(outputs))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    with TemporaryDirectory() as name:
        write_media()
        write_store_and_report(Path(name))
        if "--models" in sys.argv:
            write_models(Path(name))
