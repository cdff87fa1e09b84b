"""Find a suspect's original and list its altered regions: `python api.py ORIGINALS SUSPECT STORE`."""

import sys

import forensictool

originals, suspect, store = sys.argv[1:]

forensictool.index(originals, store=store)
[trace_result] = forensictool.trace(suspect, store=store)
if trace_result.error:
    sys.exit(trace_result.error.message)

[detection] = forensictool.detect(suspect)
print(f"detector: {detection.outcome}")
for match in trace_result.matches:
    localization = forensictool.localize(suspect, match.original)
    print(f"{match.original.name}: {localization.outcome}")
    for region in localization.regions:
        print(f"  {region.kind} from {region.suspect_s[0]:.2f} s to {region.suspect_s[1]:.2f} s")
