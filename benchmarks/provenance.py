"""How often `provenance` agrees with the expected results of C2PA's public test files.

    python benchmarks/provenance.py TEST_FILES_DIRECTORY TRUST_LIST...

TEST_FILES_DIRECTORY is a checkout of github.com/c2pa-org/public-testfiles at commit 4dbd13ae48fb. Prints each
disagreement and each suite's count.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

import forensictool
from forensictool.media.inputs import MEDIA_SUFFIXES
from forensictool.records.provenance import Provenance

SUFFIXES = MEDIA_SUFFIXES | {".dng", ".flac", ".m4a", ".mp3", ".wav"}
SIGNER_CODE = re.compile(r"signingCredential\..*|claimSignature\.outsideValidity")
UNCHANGED_OUTCOMES = {"trusted", "untrusted"}

type Comparison = tuple[str, set[str], str]  # a case's name, its expected values, and the actual one


def get_expected_outcomes(path: Path) -> set[str]:
    """The file name says good or bad, and the crJSON beside it says which checks a bad file fails."""
    reference = json.loads(path.with_suffix(".crjson.json").read_text())
    if not reference["manifests"]:
        error = json.dumps({name: value for name, value in reference.items() if name.startswith("extras")})
        if re.search("remote", error, re.IGNORECASE):
            return {"remote"}
        return {"absent"} if error == "{}" or "no JUMBF" in error else {"invalid"}
    if path.name.startswith("good-"):
        return UNCHANGED_OUTCOMES
    results = [manifest["validationResults"] for manifest in reference["manifests"]]
    codes = re.findall(r'"code": "(.+?)"', json.dumps([result["failure"] for result in results]))
    has_only_signer_failures = all(map(SIGNER_CODE.fullmatch, codes))
    return {"untrusted"} if has_only_signer_failures else {"invalid"}


def compare_declarations(readme: Path, results: list[Provenance]) -> Iterator[Comparison]:
    """`ai` content must be declared generated, `includes-ai` wholly or partly, and any other not at all."""
    labels = dict(re.findall(r"^\| \[(.+?)\]\(.+?\) \| ([\w-]+) \|", readme.read_text(), re.MULTILINE))
    expected = {"ai": {"wholly"}, "includes-ai": {"wholly", "partly"}, "no-ai": {"not"}, "unknown": {"not"}}
    for result in results:
        if (label := labels.get(result.file.name)) in expected:
            partly = "partly" if result.declares_partly_generated else "not"
            yield result.file.name, expected[label], "wholly" if result.declares_generated else partly


def get_case_outcomes(case: dict) -> set[str]:
    """Return the outcomes that one of Google's cases allows. Its certificates have all expired by now."""
    if not case.get("manifests"):
        return {"absent"}
    failures = case["manifests"][0].get("failures", {})
    code_sets = [failures.get("containsAllOf", {}), failures.get("containsExactly", {})]
    codes = [
        code for group in code_sets + failures.get("containsAnyOf", []) for code in group.get("codes", ())
    ]
    outcomes = {"untrusted" if SIGNER_CODE.fullmatch(code) else "invalid" for code in codes}
    return outcomes or ({"untrusted", "invalid"} if "isNotEmpty" in failures else {"untrusted"})


def compare_google_cases(directory: Path) -> Iterator[Comparison]:
    cases = {path: yaml.safe_load(path.read_text()) for path in sorted(directory.glob("tests/**/*.yaml"))}
    assets = {path: directory / case["inputs"]["assetPath"] for path, case in cases.items()}
    assets = {path: asset for path, asset in assets.items() if asset.suffix in SUFFIXES}
    for path, result in zip(assets, forensictool.provenance(assets.values(), jobs=1), strict=True):
        yield path.relative_to(directory).as_posix(), get_case_outcomes(cases[path]), str(result.outcome)


def print_agreement(title: str, comparisons: list[Comparison]) -> None:
    disagreements = [
        (name, expected, actual) for name, expected, actual in comparisons if actual not in expected
    ]
    print(f"{title}: {len(comparisons) - len(disagreements)} of {len(comparisons)}")
    for name, expected, actual in disagreements:
        print(f"  {name}: expected {' or '.join(sorted(expected))}, got {actual}")


def run_benchmark(root: Path, trust_list_paths: list[str]) -> None:
    paths = [
        path
        for group in ("General", "Signals")
        for path in sorted((root / group).rglob("*"))
        # The schema of `c2pa.ai-disclosure`, which the x files break, is no part of validation.
        if path.suffix in SUFFIXES and "manifests" not in path.parts and not re.search(r"-x\d\d_", path.name)
    ]
    results = forensictool.provenance(paths, trust_list=trust_list_paths, jobs=1)
    statuses = [
        (result.file.relative_to(root).as_posix(), get_expected_outcomes(result.file), str(result.outcome))
        for result in results
    ]
    print_agreement("Good and bad files", statuses)
    print_agreement("Of those, videos", [status for status in statuses if "/video/" in status[0]])
    print_agreement("AI labels", list(compare_declarations(root / "Signals" / "README.md", results)))
    print_agreement("Google's validator cases", list(compare_google_cases(root / "Examples" / "Google")))


if __name__ == "__main__":
    run_benchmark(Path(sys.argv[1]), sys.argv[2:])
