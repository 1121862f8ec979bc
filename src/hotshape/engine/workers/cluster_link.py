"""Where a Dask scheduler is, and how to prove who we are to it."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import msgspec

from hotshape.errors import InputError, UnavailableError
from hotshape.support.files import StrPath


class Cluster(msgspec.Struct, frozen=True):
    """Without the TLS files, Dask's own configuration applies."""

    scheduler: str  # its address, or the file that `dask scheduler --scheduler-file` wrote
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        if (self.tls_ca_file or self.tls_cert or self.tls_key) and not (self.tls_ca_file and self.tls_cert):
            raise InputError(
                "TLS needs both --tls-ca-file and --tls-cert, and --tls-key if the key is apart."
            )
        for path in filter(None, (self.tls_ca_file, self.tls_cert, self.tls_key)):
            if not Path(path).is_file():
                raise InputError(f"The TLS file {path} does not exist; check its path.")

    @property
    def address(self) -> str:
        address = self.scheduler
        if ":" not in address or Path(address).is_file():
            try:
                address = msgspec.json.decode(Path(address).read_bytes(), type=_SchedulerFile).address
            except (OSError, msgspec.DecodeError, UnicodeError) as error:
                raise InputError(
                    f"--scheduler {address!r} is neither an address nor a scheduler's file; "
                    "give one such as tcp://head:8786."
                ) from error
        return f"tls://{address}" if self.tls_cert and "://" not in address else address

    def security(self) -> Any:
        from distributed import Security

        if not self.tls_cert:
            return None
        files = {
            "tls_ca_file": self.tls_ca_file,
            "tls_client_cert": self.tls_cert,
            "tls_client_key": self.tls_key,
        }
        return Security(require_encryption=True, **files)  # type: ignore[no-untyped-call]


def resolve_cluster(given: StrPath | Cluster) -> Cluster:
    """With an address in place of a scheduler's file. Raises InputError or UnavailableError."""
    if importlib.util.find_spec("distributed") is None:
        raise UnavailableError(
            "--scheduler needs Dask; install it with `pip install '.[cluster]'` in hotshape's folder."
        )
    cluster = given if isinstance(given, Cluster) else Cluster(os.fspath(given))
    return msgspec.structs.replace(cluster, scheduler=cluster.address)


class _SchedulerFile(msgspec.Struct):
    address: str
