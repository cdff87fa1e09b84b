"""Parsing and validation of recipe files, and the examples that they select."""

import re
from pathlib import Path

import pytest

from forensictool.datasets.example import Example
from forensictool.errors import DataError
from forensictool.training.holdout import hold_out_sources
from forensictool.training.recipe import DataSelection, DetectorRecipe, read_recipe
from forensictool.training.run import select_examples


def parse_recipe(text):
    Path("recipe.toml").write_text(text, "utf-8", newline="")
    return read_recipe(DetectorRecipe, "detector", "recipe.toml", None)


@pytest.mark.parametrize(
    "line",
    [
        "pretraned = false",
        "network.branch_wdth = 8",
        "losses.contrastive = false",
        "losses.uniformity = false",
        "synthesiser.warp_share = false",
        "schedule.learning_rate = true",
        "fixed_blocks = true",
    ],
)
def test_an_invalid_setting_is_rejected_by_name(line):
    with pytest.raises(DataError, match=re.escape(f"recipe.toml: {line.split()[0]}:")):
        parse_recipe(f'extends = "detector"\n{line}')


def test_false_removes_an_optional_setting_whether_or_not_it_is_inherited():
    recipe = parse_recipe('extends = "detector"\npretrained = false\ndata.methods = false')

    assert (recipe.pretrained, recipe.data.methods) == (None, None)


def test_false_is_the_value_of_a_boolean_setting():
    recipe = parse_recipe('extends = "detector-masks"\nonly_masks = false\nnetwork.branches = false')

    assert (recipe.only_masks, recipe.network.branches) == (False, False)


def test_the_attempts_are_valid_recipes_with_the_same_held_out_sources():
    paths = sorted((Path(__file__).parents[1] / "benchmarks" / "detector_attempts").glob("*.toml"))

    selections = {read_recipe(DetectorRecipe, "detector", path, None).data for path in paths}

    assert selections == {read_recipe(DetectorRecipe, "detector", "detector-faces", None).data}


def test_a_recipe_saved_on_windows_is_parsed():
    assert parse_recipe('\ufeffextends = "detector"\r\nschedule.steps = 7\r\n').schedule.steps == 7


def test_a_missing_base_recipe_is_reported_with_the_recipe_that_names_it():
    with pytest.raises(DataError, match=r"recipe\.toml: extends: DETECTOR: "):
        parse_recipe('extends = "DETECTOR"')


def test_a_circular_extends_is_rejected():
    with pytest.raises(DataError, match="extends itself"):
        parse_recipe('extends = "recipe.toml"')


def test_only_the_train_and_val_splits_are_selected():
    examples = [
        Example(Path(split), False, split, split=split) for split in ("train", "val", "test", "excluded")
    ]

    assert select_examples(examples, DataSelection()) == examples[:2]


def test_val_rows_of_another_source_are_kept_only_if_the_recipe_names_it():
    examples = [Example(Path(name), False, name, split="val", source=name) for name in ("a", "b", "c")]

    assigned = hold_out_sources(examples, DataSelection(val_sources=["a"], val_row_sources=["b"]))

    assert [example.split for example in assigned] == ["val", "val", "excluded"]
