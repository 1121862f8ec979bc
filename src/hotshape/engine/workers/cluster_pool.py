"""The devices of a Dask cluster, as a pool. Dask finds the machines and carries the messages."""

import asyncio
import contextlib
import itertools
import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from distributed import Client
from msgspec.structs import replace

from hotshape.engine.workers import cluster_agent as agent
from hotshape.engine.workers.cluster_link import Cluster
from hotshape.engine.workers.pool import drain
from hotshape.records.job import Event, Job, Lost, Notice, Ready, WorkerSpec
from hotshape.records.trial import Drift, Verdict

_CONNECTING_S = 10.0
_ROLL_CALL_S = 0.25
_COLLECTING_S = 0.5
_OFFERING_S = 180.0  # looking for devices may load a driver from a cold disk
_GRACE_S = 3.0  # for a worker to join or a resource to be free, before the user is told
_MOST_STARTS = 3  # of a device on one Dask worker that falls silent and comes back
_CLOSING_S = 0.5
_decode_events = msgspec.json.Decoder(list[Event]).decode


class DaskPool:
    """Machines join and leave at any time. Their devices are named HOST/ID.

    `finder` and `arguments` say how a machine lists its WorkerSpecs; see `cluster_agent.offer`. A machine
    that says nothing for `silence_s` counts as gone.
    """

    def __init__(
        self, cluster: Cluster, finder: str, arguments: dict[str, Any], silence_s: float = 30.0
    ) -> None:
        self._address, self._security = cluster.address, cluster.security()
        self._request = finder, msgspec.json.encode(arguments)
        self.silence_s = silence_s
        self._events: queue.SimpleQueue[tuple[str, Event]] = queue.SimpleQueue()
        # The rest is changed by the loop's thread only.
        self._client: Any = None
        self._jobs: dict[str, asyncio.Queue[Job]] = {}  # of the devices that are ready
        self._names: dict[tuple[str, str, str], str] = {}  # of those in use, by host, view and id
        self._arriving = 0
        self._may_get_a_device = True  # while there is none
        self._refused_at: float | None = None  # while every worker so far was of no use
        self._had_devices = False
        self._loop = asyncio.new_event_loop()
        self._main = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._turn_loop, daemon=True)
        self._thread.start()

    def now(self) -> float:
        return time.monotonic()

    def starting(self) -> bool:
        return bool(self._arriving or (self._may_get_a_device and not self._jobs) or not self._events.empty())

    def submit(self, device: str, job: Job) -> None:
        if jobs := self._jobs.get(device):  # otherwise its `Lost` is on the way
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(jobs.put_nowait, job)

    def poll(self, timeout_s: float) -> list[tuple[str, Event]]:
        return drain(self._events, timeout_s)

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended by itself
            self._loop.call_soon_threadsafe(self._main.cancel)
        self._thread.join(_CLOSING_S)

    def _turn_loop(self) -> None:
        with _quiet_dask(), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._main]))

    async def _run(self) -> None:
        machines: dict[str, asyncio.Task[None]] = {}
        try:
            options = {"security": self._security, "timeout": _CONNECTING_S, "set_as_default": False}
            self._client = Client(self._address, asynchronous=True, **options)  # type: ignore[no-untyped-call]
            waiting = Lost(f"The Dask scheduler at {self._address} has not answered; check its address.")
            impatience = self._loop.call_later(_GRACE_S, self._events.put, ("", waiting))
            await self._client
            impatience.cancel()
            await self._call_the_roll(machines)
        except Exception as error:
            cause = f"The Dask scheduler at {self._address} does not answer ({_told(error)})"
            self._events.put(("", Lost(f"{cause}; check its address and the TLS settings.")))
        finally:
            for machine in machines.values():
                machine.cancel()
            await asyncio.gather(*machines.values(), return_exceptions=True)
            self._may_get_a_device = False
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self._client.close(), _GRACE_S)

    async def _call_the_roll(self, machines: dict[str, "asyncio.Task[None]"]) -> None:
        empty_since: float | None = self.now()
        while True:
            if self._client.status != "running":
                raise ConnectionError("the connection was closed")
            present = await asyncio.wait_for(self._client.nthreads(), self.silence_s)
            for address in machines.keys() - present:
                machines.pop(address).cancel()
            for address in sorted(present.keys() - machines):
                machines[address] = asyncio.create_task(self._serve_machine(address))
            await asyncio.sleep(_ROLL_CALL_S)
            if self._jobs or self._arriving:
                empty_since = self.now()
            elif self._refused_at and not self._had_devices:
                self._may_get_a_device = self.now() < self._refused_at + _GRACE_S
            elif empty_since and self.now() > empty_since + _GRACE_S:
                text = f"No Dask worker at {self._address} has a device; start one with --resources device=1."
                self._events.put(("", Notice(text)))
                self._events.put(("", Lost(text)))
                empty_since = None

    async def _serve_machine(self, address: str) -> None:
        with self._arrival():
            try:
                offer = await self._offer(address)
            except Exception as error:
                offer = agent.MachineOffer("", "", refusal=f"hotshape cannot run there ({_told(error)})")
            free = [spec for spec in offer.specs if (offer.host, offer.view, spec.device) not in self._names]
            if not free:
                reason = offer.refusal or "other Dask workers on its machine have all its devices"
                self._events.put(("", Lost(f"The Dask worker {address} is not used: {reason.rstrip('.')}.")))
                self._refused_at = self.now()
                return
            names = {self._name(offer, spec): spec for spec in free[: offer.count]}
            serving = [
                asyncio.create_task(self._serve_device(address, name, spec, offer.resource))
                for name, spec in names.items()
            ]
            await asyncio.sleep(0)  # start them now, or `starting` would be false for a moment
        try:
            await asyncio.gather(*serving)
        finally:
            self._names = {place: name for place, name in self._names.items() if name not in names}

    async def _offer(self, address: str) -> agent.MachineOffer:
        theirs, ours = await self._call(address, agent.build), agent.build()
        if theirs != ours:
            return agent.MachineOffer(
                "", "", refusal=f"it has hotshape {theirs}; install {ours} there, as here"
            )
        answer = await self._call(address, agent.offer, *self._request, timeout_s=_OFFERING_S)
        return msgspec.json.decode(answer, type=agent.MachineOffer)

    def _name(self, offer: agent.MachineOffer, spec: WorkerSpec) -> str:
        hosts = (f"{offer.host}.{n}" if n > 1 else offer.host for n in itertools.count(1))
        name = next(name for host in hosts if (name := f"{host}/{spec.device}") not in self._names.values())
        self._names[offer.host, offer.view, spec.device] = name
        return name

    async def _serve_device(self, address: str, name: str, spec: WorkerSpec, resource: str) -> None:
        for _ in range(_MOST_STARTS):
            key, reason = f"hotshape-{secrets.token_hex(8)}", "its Dask worker has left"
            place = {"workers": [address], "resources": {resource: 1}, "retries": 0}
            holder = self._client.submit(agent.hold, key, msgspec.json.encode(spec), key=key, **place)
            try:
                reason = await self._relay(address, name, key, holder)
                return
            except Exception as error:
                reason = f"its Dask worker does not answer ({_told(error)})"
            finally:
                holder.release()
                self._jobs.pop(name, None)
                self._events.put((name, Lost(f"{name} is lost: {reason.rstrip('.')}.")))
                self._refused_at = self.now()
            await asyncio.sleep(_GRACE_S)

    async def _relay(self, address: str, name: str, key: str, holder: Any) -> str:
        """Pass jobs out and events back, until the device gives a reason to stop."""
        jobs: asyncio.Queue[Job] = asyncio.Queue()

        async def send() -> None:
            while True:
                await self._call(address, agent.submit, key, msgspec.json.encode(await jobs.get()))

        with contextlib.ExitStack() as opening, contextlib.ExitStack() as cleanup:
            opening.enter_context(self._arrival())
            cleanup.callback((sender := asyncio.create_task(send())).cancel)
            since = self.now()
            while True:
                answer = await self._call(address, agent.collect, key, _COLLECTING_S)
                if sender.done():
                    sender.result()
                if answer is None and holder.done():
                    raise ConnectionError(await holder.exception() or "its worker was ended")
                if answer is None and self.now() > since + _GRACE_S:
                    self._events.put((name, Notice(f"Other work holds {name}; it joins when that ends.")))
                    opening.close()
                for event in _decode_events(answer or b"[]"):
                    if isinstance(event, Lost):
                        return event.reason
                    if isinstance(event, Ready):
                        self._jobs[name], self._had_devices = jobs, True
                        self._events.put((name, Ready(replace(event.device, id=name))))
                        opening.close()
                    else:
                        renamed = replace(event, device=name) if isinstance(event, Verdict | Drift) else event
                        self._events.put((name, renamed))

    async def _call(
        self, address: str, function: Callable[..., Any], *given: Any, timeout_s: float = 0
    ) -> Any:
        call = self._client.run(function, *given, workers=[address])
        return (await asyncio.wait_for(call, max(timeout_s, self.silence_s)))[address]

    @contextlib.contextmanager
    def _arrival(self) -> Iterator[None]:
        self._arriving += 1
        try:
            yield
        finally:
            self._arriving -= 1


def _told(error: BaseException) -> str:
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return str(error).partition("\n")[0][:200] or "it took too long"


@contextlib.contextmanager
def _quiet_dask() -> Iterator[None]:
    """It logs a traceback for each lost connection, which we report in a sentence."""
    roots = ("distributed", "tornado", "asyncio")
    # Dask gives some loggers below these a level of their own.
    below = [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] in roots]
    levels = {(logger := logging.getLogger(name)): logger.level for name in (*roots, *below)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
