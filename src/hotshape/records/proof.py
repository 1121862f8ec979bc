"""What `optimize` measured the captured program to gain. A table keeps it, as `Result.proven_gain`."""

import msgspec

from hotshape.records.trial import Comparison


class ProvenGain(msgspec.Struct, frozen=True, kw_only=True):
    winners: str  # `Result.winners_digest` when it was measured
    comparison: Comparison  # of the program without the winners and with them
    per_step: bool  # or else it is of whole runs' wall time
    coverage: float | None = None  # the share of the tunable GEMMs' time that was in winners
    saving_served: float | None = None  # the share of the forecast saving whose winners ran
