"""The flags that send the work to a Dask cluster."""

import dataclasses
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hotshape.errors import InputError

if TYPE_CHECKING:
    from hotshape.engine.workers.cluster_link import Cluster


@dataclasses.dataclass(frozen=True)
class ClusterFlags:
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Measure on a Dask cluster: its scheduler's address, or its file."),
    ] = None
    tls_ca_file: Annotated[str | None, Option(metavar="PATH", help="Dask: the authority to trust.")] = None
    tls_cert: Annotated[str | None, Option(metavar="PATH", help="Dask: our certificate.")] = None
    tls_key: Annotated[str | None, Option(metavar="PATH", help="Dask: our private key.")] = None

    def cluster(self) -> "Cluster | None":
        from hotshape.engine.workers.cluster_link import Cluster

        if self.scheduler is not None:
            return Cluster(self.scheduler, self.tls_ca_file, self.tls_cert, self.tls_key)
        if self.tls_ca_file or self.tls_cert or self.tls_key:
            raise InputError("The TLS flags are for a Dask cluster; give its address with --scheduler.")
        return None
