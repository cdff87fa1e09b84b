"""Recall in a large store: traces the same seeded edits in a store of real clips and in a padded copy.

    python benchmarks/large_store.py STORE PADDED_STORE COPIES_PER_EDIT WORK_DIRECTORY

`speed.py` leaves a padded store in its work directory, as `1000h`. Requires ffmpeg.
"""

import sys
from pathlib import Path

import forensictool
from forensictool.evaluation.reposts import PAPER_EDITS, REPOST_EDITS, make_reposts
from forensictool.evaluation.tracing import is_top_match
from forensictool.retrieval.store.reader import Store

real_store, padded_store = Path(sys.argv[1]), Path(sys.argv[2])
copy_count, work_directory = int(sys.argv[3]), Path(sys.argv[4])
work_directory.mkdir(exist_ok=True)
with Store(real_store) as store:
    video_paths = sorted(original.path for original in store.manifest.originals.values())
queries = [
    query
    for edits in (PAPER_EDITS, REPOST_EDITS)
    for query in make_reposts(video_paths, edits, copy_count, work_directory)
]
for store_directory in (real_store, padded_store):
    results = forensictool.trace([query.path for query in queries], store=store_directory)
    hit_count = sum(
        is_top_match(result, query.original) for result, query in zip(results, queries, strict=True)
    )
    print(f"{store_directory}: the original is the top match for {hit_count} of {len(queries)}", flush=True)
