"""A Ray actor that runs a verl job, which isolates the driver from verl's imports, output and global state."""

import asyncio
import os
import re
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import ray
from omegaconf import DictConfig
from ray.exceptions import GetTimeoutError, RayActorError, RayTaskError
from ray.util.placement_group import PlacementGroup

from metamod.errors import UserError, describe_full_disk
from metamod.models import Completion, Request

LOG_PATH_VARIABLE = "METAMOD_VERL_LOG"
_ACTOR_NAME_VARIABLE = "METAMOD_TRAINER_ACTOR"
_HEALTH_CHECK_SECONDS = 5
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|can't allocate memory|low on memory", re.IGNORECASE)


class StepReport(NamedTuple):
    step: int
    metrics: dict[str, float]


class Failure(NamedTuple):
    cause: str
    is_user_error: bool  # its message already names the fix

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        trace = "".join(traceback.format_exception(error))
        with suppress(OSError):  # the log may be what fills the disk, and the driver must still get the error
            print(trace, file=sys.stderr, flush=True)
        if message := describe_full_disk(trace):
            return cls(message, is_user_error=True)
        while isinstance(error, RayTaskError):
            error = error.cause
        lines = str(error).strip().splitlines() or [""]
        if isinstance(error, UserError):
            return cls(lines[0], is_user_error=True)
        if isinstance(error, RayActorError):  # its first line only says that an actor died
            return cls(f"a worker died: {lines[-1]}", is_user_error=False)
        return cls(f"{type(error).__name__}: {' '.join(lines[:3])}", is_user_error=False)


Event = StepReport | Failure | None  # None ends a phase


class TrainerActor:
    """Calls `entry_point(config, self)` on a thread. An event blocks its sender until the driver requests the next."""

    generate_completion: Callable[[Request], Awaitable[Completion]]  # set by a job that has rollout servers
    monitored_actors: Sequence[Any] = ()  # verl would wait indefinitely for an agent worker that has died

    def __init__(self, entry_point: str, config: DictConfig) -> None:
        self._entry_point, self._config = entry_point, config
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []

    def report_step(self, step: StepReport) -> None:
        asyncio.run_coroutine_threadsafe(self.post_event(step), self._loop).result()

    async def post_event(self, event: Event) -> None:
        await self._events.put(event)
        await self._events.join()

    async def get_next_event(self) -> Event:
        if self._tasks:
            self._events.task_done()
        else:
            self._loop = asyncio.get_running_loop()
            functions = self._run_job, self._monitor_actors
            self._tasks = [asyncio.create_task(self._report_failure(function)) for function in functions]
        return await self._events.get()

    async def generate(self, request: Request) -> Completion:
        return await self.generate_completion(request)

    async def _report_failure(self, function: Callable[[], Awaitable[None]]) -> None:
        try:
            await function()
        except Exception as error:
            await self.post_event(Failure.from_exception(error))

    async def _run_job(self) -> None:
        await asyncio.to_thread(resolve_name(self._entry_point), self._config, self)
        await self.post_event(None)

    async def _monitor_actors(self) -> None:
        while True:
            await asyncio.sleep(_HEALTH_CHECK_SECONDS)
            await asyncio.gather(*(actor.__ray_ready__.remote() for actor in self.monitored_actors))


class TrainerHandle:
    """The driver's interface to the actor. The job pauses after each step until the next one is requested.

    During a pause this is also a `Model`, which serves that step's weights from the trainer's rollout servers.
    """

    name = "the model in training"

    def __init__(self, actor: Any, log_path: Path, start_timeout: int) -> None:
        self._actor, self._log_path, self._start_timeout = actor, log_path, start_timeout

    def start_phase(self) -> Iterator[StepReport]:
        """Wait for the first step of SFT or of GRPO, so that a progress bar excludes the start-up."""
        return self._iterate_steps(self._receive_event(self._start_timeout))

    def _iterate_steps(self, event: Event) -> Iterator[StepReport]:
        while isinstance(event, StepReport):
            yield event
            event = self._receive_event(None)
        if event is None:
            return
        if event.is_user_error:
            raise UserError(event.cause)
        hint = f"see {self._log_path}; a rerun resumes"
        if _OUT_OF_MEMORY.search(event.cause):
            hint = f"lower train.micro_batch_tokens or set train.lora.enabled=true; {hint}"
        raise UserError(f"training failed: {event.cause[:500]} ({hint})")

    async def generate(self, request: Request) -> Completion:
        completion: Completion = await self._actor.generate.remote(request)
        return completion

    async def close(self) -> None:
        """Do nothing: the trainer owns the servers."""

    def _receive_event(self, timeout: int | None) -> Event:
        try:
            event: Event = ray.get(self._actor.get_next_event.remote(), timeout=timeout)
        except GetTimeoutError:
            return Failure(f"it did not start within ray.start_timeout={timeout} s: are its devices in use?", False)
        except ray.exceptions.RayError as error:
            return Failure(f"the trainer died: {str(error).strip().splitlines()[-1]}", False)
        return event


@contextmanager
def start_job(
    entry_point: str, config: DictConfig, env: Mapping[str, str], log_path: Path, start_timeout: int
) -> Iterator[TrainerHandle]:
    """Run `entry_point` (`module:function`). verl's actors descend from ours, and share its `env` and lifetime."""
    name = f"metamod-{os.urandom(8).hex()}"
    runtime_env = {"env_vars": {**env, LOG_PATH_VARIABLE: str(log_path), _ACTOR_NAME_VARIABLE: name}}
    actor_class: Any = ray.remote(TrainerActor)
    actor = actor_class.options(name=name, num_cpus=0, runtime_env=runtime_env).remote(entry_point, config)
    try:
        yield TrainerHandle(actor, log_path, start_timeout)
    except Exception, GeneratorExit:  # after a signal Ray may be gone, and a call would take a minute
        _stop_actor(actor)
        raise
    _stop_actor(actor)


def _stop_actor(actor: Any) -> None:
    ray.kill(actor)
    # Ray would hold verl's devices until the session ends. A placement group's id ends with its job's id.
    for group_id in ray.util.placement_group_table():
        if group_id.endswith(ray.get_runtime_context().get_job_id()):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(group_id))))


def send_event(event: StepReport | None) -> None:
    """Send a step from any worker of the job, or None to end a phase. Block until the driver continues."""
    ray.get(_get_actor().post_event.remote(event))


async def abort_job(error: Exception) -> None:
    """End the job from any of its workers."""
    await _get_actor().post_event.remote(Failure.from_exception(error))


def _get_actor() -> Any:
    return ray.get_actor(os.environ[_ACTOR_NAME_VARIABLE])
