"""A mock Slurm allocation for launch/slurm.sbatch. It is the first process of namespaces with only loopback.

`allocate DIRECTORY` runs the script. Its `metamod` is `job DIRECTORY`, which writes observations of the cluster.
"""

import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil

from support.server import LoopbackServer

SCRIPT = Path(__file__).parents[2] / "launch" / "slurm.sbatch"
EXIT_CODE = 7
_SET_FLAGS, _UP = 0x8914, 1
# The second node has a different share of the job, and its own file system at the path of a directory.
_SRUN = """while [[ $1 == --* ]]; do shift; done
SLURM_CPUS_ON_NODE=3 SLURM_GPUS_ON_NODE=2 exec unshare --mount --uts \
  bash -c 'hostname second && mount -t tmpfs none "$0" && exec "$@"' {local} "$@"
"""


def run_allocation(directory):
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    for name in ("bin", "home", "local"):
        (directory / name).mkdir()
    mock_scripts = {
        "srun": _SRUN.format(local=directory / "local"),
        "metamod": f'exec python -m support.allocation job {directory} "$@"',
    }
    for name, text in mock_scripts.items():
        (directory / "bin" / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (directory / "bin" / name).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # whatever Ray sent over HTTP would arrive here
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {
            "http_proxy": url,
            "https_proxy": url,
            "no_proxy": "localhost,127.0.0.1",
            "HOME": str(directory / "home"),
        }
        env["PATH"] = f"{directory / 'bin'}:{os.environ['PATH']}"
        result = subprocess.run([SCRIPT, "rollout", "data.train=[sums]", "data.limit=8"], env=os.environ | env)
        if select.select([proxy], [], [], 0)[0]:
            (directory / "contacted").write_bytes(proxy.accept()[0].recv(200))
    return result.returncode


def run_job(directory, *arguments):
    def run_command(*overrides, **env):
        command = [sys.executable, "-m", "metamod", *arguments, *server.overrides(), *overrides]
        environment = {name: value for name, value in (os.environ | env).items() if value is not None}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return {"code": result.returncode, "out": result.stdout, "err": result.stderr, "requests": len(server.requests)}

    with LoopbackServer() as server:
        shared_output = f"out={directory / 'runs'}"
        observations = {
            "unshared": run_command(f"out={directory / 'local'}"),
            "no token": run_command(shared_output, RAY_AUTH_TOKEN=None, RAY_AUTH_MODE=None),
            "rollout": run_command(shared_output),
        }
    observations |= _inspect_cluster(arguments[-1])
    (directory / "observations.json").write_text(json.dumps(observations))
    return EXIT_CODE


def _inspect_cluster(address):
    import ray

    from metamod.runtime.ray_session import open_ray_session
    from metamod.settings.load import load_settings

    terminated = []
    signal.signal(signal.SIGTERM, lambda *_: terminated.append(True))
    with open_ray_session(load_settings([address]).ray):
        signal.raise_signal(signal.SIGTERM)
        names = {"HOME", "ROCR_VISIBLE_DEVICES"}
        remote = ray.remote(resources={"node:__internal_head__": 0.001})
        read_head_environment = remote(lambda: {name: os.environ[name] for name in names & set(os.environ)})
        return {
            "terminated": terminated,
            "token": os.environ["RAY_AUTH_TOKEN"],
            "worker env": ray.get(read_head_environment.remote()),
            "slots": sorted([node["Resources"].get(kind, 0) for kind in ("CPU", "GPU")] for node in ray.nodes()),
            "commands": [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])],
        }


if __name__ == "__main__":
    sys.exit({"allocate": run_allocation, "job": run_job}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
