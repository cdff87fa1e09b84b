"""Work with a directory of pairs as `ftool evaluate localize --keep DIRECTORY` writes it.

python benchmarks/chains.py generate DIRECTORY LABELS.csv --seed 1 --pairs 70
python benchmarks/chains.py evaluate DIRECTORY LABELS.csv --seed 1 --pairs 70 --first 70
python benchmarks/chains.py score DIRECTORY cut telecine   # run localize on these kinds, and print the misses
python benchmarks/chains.py summarize DIRECTORY            # the figures and misses of the saved results
"""

import argparse
from fnmatch import fnmatch
from pathlib import Path

import forensictool
from forensictool.datasets.loading import load_examples
from forensictool.errors import InputError
from forensictool.evaluation.chains.corpus import TRUTH_NAME, Corpus, list_pair_keys, read_truth
from forensictool.evaluation.chains.excerpts import select_footage
from forensictool.evaluation.chains.protocol import evaluate_chains
from forensictool.evaluation.chains.rendering import ORIGINAL_NAME, SUSPECT_NAME
from forensictool.evaluation.chains.scoring import ScoredPair, read_saved_result, summarize_chains
from forensictool.reports.json import to_json


def generate_pairs(arguments):
    arguments.directory.mkdir(parents=True, exist_ok=True)
    corpus = Corpus(select_footage(load_examples([arguments.labels])), arguments.seed, arguments.directory)
    for index, is_edited in list_pair_keys(arguments.pairs):
        try:
            corpus.prepare_pair(index, is_edited)
        except InputError as error:
            print(index, is_edited, error, flush=True)


def evaluate_pairs(arguments):
    """Print what `ftool evaluate localize --json` does, for the pairs from index `--first` on."""
    options = {"model": None, "device": "auto", "jobs": None}
    examples = load_examples([arguments.labels])
    evaluation = evaluate_chains(
        examples, arguments.pairs, arguments.seed, arguments.directory, options, arguments.first
    )
    print(*map(to_json, evaluation.figures), sep="\n")


def list_pairs(directory):
    return [(path.parent, read_truth(path.parent)) for path in sorted(directory.glob(f"*/{TRUTH_NAME}"))]


def print_if_missed(name, pair):
    truth, result = pair
    if result.outcome != truth.expected_outcome:
        print(
            f"{name} {truth.edit or '-'} [{' '.join(truth.conversions)}] {truth.size[0]}x{truth.size[1]} "
            f"{truth.duration_s:.0f} s: {result.outcome}, expected {truth.expected_outcome}; "
            f"{result.error.message if result.error else result.reason_code} "
            f"regions={sorted({region.kind for region in result.regions})} "
            f"edits={[edit.kind for edit in result.edits]} audio={result.audio.outcome}",
            flush=True,
        )


def score_pairs(arguments):
    """Run localize without saving results, so that several checkouts can share one directory."""
    outcomes = []
    for directory, truth in list_pairs(arguments.directory):
        names = [directory.name, *([truth.edit] if truth.edit else truth.conversions)]
        if any(fnmatch(name, pattern) for name in names for pattern in arguments.patterns):
            result = forensictool.localize(directory / SUSPECT_NAME, directory / ORIGINAL_NAME, jobs=1)
            print_if_missed(directory.name, ScoredPair(truth, result))
            outcomes.append(result.outcome == truth.expected_outcome)
    print(f"{sum(outcomes)} of {len(outcomes)} have the expected outcome")


def summarize_results(arguments):
    pairs, methods = [], set()
    for directory, truth in list_pairs(arguments.directory):
        if saved := read_saved_result(directory):
            pairs.append(ScoredPair(truth, saved.localization))
            methods.add(saved.method_sha256)
            print_if_missed(directory.name, pairs[-1])
    for figure in summarize_chains(pairs):
        low, high = figure.interval
        print(f"{figure.data}, {figure.name}: {figure.value:.1%} of {figure.files} ({low:.1%} to {high:.1%})")
    if len(methods) > 1:
        print(f"Warning: the results are from {len(methods)} versions of the code or the model.")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    commands = {}
    for name, function in (
        ("generate", generate_pairs),
        ("evaluate", evaluate_pairs),
        ("score", score_pairs),
        ("summarize", summarize_results),
    ):
        commands[name] = subparsers.add_parser(name)
        commands[name].set_defaults(function=function)
        commands[name].add_argument("directory", type=Path)
    for name in ("generate", "evaluate"):
        commands[name].add_argument("labels", type=Path)
        commands[name].add_argument("--seed", type=int, default=0)
        commands[name].add_argument("--pairs", type=int, default=50, help="of each class")
    commands["evaluate"].add_argument("--first", type=int, default=0, help="index of the first pair")
    commands["score"].add_argument("patterns", nargs="+", help="globs of edits, conversions or pair names")
    return parser.parse_args()


if __name__ == "__main__":
    parsed_arguments = parse_arguments()
    parsed_arguments.function(parsed_arguments)
