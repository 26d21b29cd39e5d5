"""An ordered `map` over Ray tasks, for work that needs cores and no model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from metamod.runtime.ray_session import open_ray_session
from metamod.settings import RaySettings

_TASKS_PER_CORE = 2  # in flight, which bounds the driver's memory


def map_on_ray[T, R](function: Callable[[T], R], items: Iterable[T], settings: RaySettings) -> Iterator[R]:
    with open_ray_session(settings):
        import ray

        runtime_env = {"env_vars": {"TOKENIZERS_PARALLELISM": "false"}}
        task: Any = ray.remote(runtime_env=runtime_env)(lambda item: function(item))
        max_in_flight = _TASKS_PER_CORE * int(ray.cluster_resources()["CPU"])
        in_flight: deque[ray.ObjectRef[R]] = deque()
        for item in items:
            in_flight.append(task.remote(item))
            if len(in_flight) >= max_in_flight:
                yield ray.get(in_flight.popleft())
        while in_flight:
            yield ray.get(in_flight.popleft())
