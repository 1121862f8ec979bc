"""A snapshot on the device again, with its strides, aliases and alignment, and guards round each storage."""

import copy
import errno
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import triton.language as tl

from hotshape.backends.triton.measuring.analysis import write_only
from hotshape.backends.triton.measuring.importing import imported
from hotshape.backends.triton.piece.comparing import Expectation, Region, typical
from hotshape.backends.triton.piece.launches import Launchable, is_descriptor, tensors_in
from hotshape.backends.triton.piece.snapshots import ALIGNMENT

BESIDE = "the memory beside"
_GUARD_BYTES = 2**16
_NAN, _ODD_INTEGER = 0xFF, 0x5A  # as bytes; -1 is too likely an output
_CHUNK = 2**26


def guarded(size_bytes: int, device: str, misalignment: int = 0) -> tuple[Any, list[Any]]:
    """Bytes, and the two guards beside them. A read of a guard gives NaN."""
    whole = torch.full((size_bytes + 2 * _GUARD_BYTES + ALIGNMENT,), _NAN, dtype=torch.uint8, device=device)
    start = _GUARD_BYTES + (misalignment - whole.data_ptr()) % ALIGNMENT
    return whole[start : start + size_bytes], [whole[:start], whole[start + size_bytes :]]


def may_be_indices(dtype: Any) -> bool:
    """Single bytes are taken for flags or quantised values."""
    return bool(not dtype.is_floating_point and dtype.itemsize > 1)


class ReplayedSnapshot:
    """Raises OSError if the files are gone or cut short."""

    def __init__(
        self, path: Path, launchable: Launchable, device: str, loaded: "ReplayedSnapshot | None" = None
    ) -> None:
        """Copying from the same snapshot, if it is `loaded` already, is far quicker than the disk."""
        index = json.loads(path.read_bytes())
        self._launchable = launchable
        self._storages = [guarded(size, device, misalignment) for size, misalignment in index["storages"]]
        contents = [content for content, _ in self._storages]
        if loaded:
            if loaded.expectation:
                loaded.expectation.restore()
            for content, (source, _) in zip(contents, loaded._storages, strict=True):
                content.copy_(source)
        else:
            _read(path.with_suffix(".bin"), contents)
        self._args = [self._decoded(value) for value in index["args"]]
        self._kwargs = {name: self._decoded(value) for name, value in index["kwargs"].items()}
        self._users: list[dict[str, Any]] = [{} for _ in self._storages]  # each one's arguments, with types
        wholes = [content.untyped_storage().data_ptr() for content, _ in self._storages]
        for name, value in launchable.named(self._args, self._kwargs).items():
            for tensor in tensors_in(value):
                self._users[wholes.index(tensor.untyped_storage().data_ptr())][name] = tensor.dtype
        self._contents, guards = list[Region](), list[Region]()
        for (content, sides), users in zip(self._storages, self._users, strict=True):
            name, dtype = next(iter(users.items()), ("an argument", torch.uint8))
            mixed = len(set(users.values())) != 1 or len(content) % dtype.itemsize
            self._contents.append(Region(name, content, torch.uint8 if mixed else dtype))
            guards += [Region(f"{BESIDE} {name}", side, torch.uint8) for side in sides]
        self.regions = [region for region in (*self._contents, *guards) if len(region.content)]
        outputs = write_only(launchable.source)
        pairs = zip(self._contents, self._users, strict=True)
        self._unread = [region for region, users in pairs if users.keys() <= outputs]
        self.size_bytes = 3 * sum(len(region.content) for region in self.regions)  # with its copies
        self.expectation: Expectation | None = None

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """With descriptors of their own, since a config's `pre_hook` may change those."""

        def own(value: Any) -> Any:
            return copy.copy(value) if is_descriptor(value) else value

        return list(map(own, self._args)), {name: own(value) for name, value in self._kwargs.items()}

    def read_among(self, places: Iterable[int]) -> list[int]:
        """Those places in `regions` that the kernel may read."""
        return [at for at in places if self._may_read(self.regions[at])]

    def _may_read(self, region: Region) -> bool:
        return all(region is not each for each in self._unread)

    def vary(self) -> None:
        """Other values, so that a warm-up's zeros, equal scales and stale output hide nothing.

        Indices that may be read stay, and so do bytes beside them, which may say which ones are valid.
        """
        has_indices = any(may_be_indices(dtype) for users in self._users for dtype in users.values())
        for seed, (region, users) in enumerate(zip(self._contents, self._users, strict=True)):
            _, content, dtype = region
            if not self._may_read(region):
                content.fill_(_NAN if dtype.is_floating_point else _ODD_INTEGER)
            elif dtype.is_floating_point and len(content):
                _vary(content.view(dtype), torch.Generator(content.device).manual_seed(seed))
            elif not has_indices and not any(each.is_floating_point for each in users.values()):
                _vary_bytes(content)
        launchable = self._launchable
        if not launchable.between:  # whose heuristics could make another binary of other floats
            variables = set(launchable.names) - set(launchable.constants)
            named = launchable.named(self._args, self._kwargs)
            scalars = {name: _varied_scalar(named[name]) for name in variables & named.keys()}
            self._args, self._kwargs = launchable.changed(self._args, self._kwargs, scalars)

    def _decoded(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "tensor":
            number, dtype_name, offset, shape, strides = content
            dtype, storage = getattr(torch, dtype_name.removeprefix("torch.")), self._storages[number][0]
            offset += storage.storage_offset() // dtype.itemsize
            empty = torch.empty(0, dtype=dtype, device=storage.device)
            return empty.set_(storage.untyped_storage(), offset, shape, strides)
        if kind == "descriptor":
            from triton.tools.tensor_descriptor import TensorDescriptor

            return TensorDescriptor(**{name: self._decoded(each) for name, each in content.items()})
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(self._decoded, content))
        if kind == "constexpr":
            return tl.constexpr(self._decoded(content))
        return tl.dtype(content) if kind == "dtype" else imported(content)


def _read(path: Path, contents: list[Any]) -> None:
    held = bytearray(min(_CHUNK, max(map(len, contents), default=0)))
    with path.open("rb") as file:
        for chunk in (part for each in contents if len(each) for part in each.split(_CHUNK)):
            if file.readinto(memoryview(held)[: len(chunk)]) != len(chunk):
                raise OSError(errno.EIO, "it is cut short")
            chunk.copy_(torch.frombuffer(held, dtype=torch.uint8, count=len(chunk)))


def _vary(values: Any, generator: Any) -> None:
    small, largest = (typical(values) or 1.0) / 4, torch.finfo(values.dtype).max
    for chunk in values.split(_CHUNK):
        old = chunk.to(torch.float64 if values.dtype == torch.float64 else torch.float32)
        factors = torch.rand(len(chunk), generator=generator, device=values.device) + 0.5
        new = (old.masked_fill(old == 0, small) * factors).clamp(-largest, largest)
        chunk.copy_(torch.where(old.isfinite(), new, old))


def _vary_bytes(content: Any) -> None:
    """Half become 0, or 1 if they were 0, which mean something in every encoding.

    The Thue-Morse sequence says which, so that even the smallest mask differs along each of its axes.
    """
    chosen = torch.zeros(1, dtype=torch.bool, device=content.device)
    while len(chosen) < min(len(content), _CHUNK):
        chosen = torch.cat([chosen, ~chosen])
    for chunk in content.split(_CHUNK):
        chunk.copy_(torch.where(chosen[: len(chunk)], (chunk == 0).to(chunk.dtype), chunk))


def _varied_scalar(value: Any) -> Any:
    """A winner serves any float. A smaller one stays within the range of a rate or a probability."""
    if isinstance(value, tuple | list):
        return type(value)(map(_varied_scalar, value))
    return (0.75 * value or 0.25) if type(value) is float else value
