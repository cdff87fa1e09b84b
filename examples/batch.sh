#!/bin/sh
# Index an archive, then examine a directory of suspects: batch.sh ORIGINALS SUSPECTS OUTPUT_DIRECTORY
# Exits with 3 if any suspect is altered or manipulated, else with 1 if any file could not be read.
set -u
originals=$1 suspects=$2 output_directory=$3
mkdir -p "$output_directory" || exit

ftool index "$originals" --store "$output_directory/store" --json >"$output_directory/indexed.jsonl"
index_status=$?
ftool examine "$suspects" --store "$output_directory/store" --json --fail-on altered,manipulated >"$output_directory/findings.jsonl" || exit
exit "$index_status"
