"""The result of `cluster`."""

from dataclasses import dataclass

from forensictool.records.common import Fingerprint, Result


@dataclass(frozen=True, kw_only=True)
class Clustered(Result):
    cluster: int | None = None  # inputs that share footage share a number; 1 is the largest cluster
    cluster_size: int | None = None
    rank: int | None = None  # 1 is the most complete, least processed copy
    rank_reasons: tuple[str, ...] = ()
    rank_note: str | None = None  # what the rank does not show
    shares_footage_with: Fingerprint | None = None  # a copy with which this one was verified
    other_copies: tuple[Fingerprint, ...] = ()  # in rank order; only the copy of rank 1 lists them
