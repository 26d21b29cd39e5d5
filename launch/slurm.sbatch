#!/usr/bin/env bash
# Runs a metamod command on a Ray cluster that spans the allocation. With metamod's environment active:
#
#     sbatch --nodes=2 --partition=gpu launch/slurm.sbatch eval preset=cluster out=/shared/runs
#
# Options for sbatch override the lines below. RAY_START_OPTIONS is passed to `ray start` on every node.
#SBATCH --job-name=metamod
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=64
#SBATCH --gpus-per-node=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
# A head with usage statistics off still reports that fact, unless it has no URL to report to.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # a pre-empted job has nothing to drain
export PYTHONUSERBASE=${PYTHONUSERBASE:-~/.local}

# By default Ray sizes itself to the machine and not to the job, and takes fixed ports that another job may hold.
start_node() {
  unset ROCR_VISIBLE_DEVICES # Slurm sets it beside CUDA_VISIBLE_DEVICES, and verl rejects the pair
  # shellcheck disable=SC2086
  exec "${python:-python}" -m ray.scripts.scripts start --block --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --object-store-memory=$((1 << 30)) --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 \
    ${RAY_START_OPTIONS:-} "$@"
}

# Read the nodes' output until $1 of them have started.
wait_for_nodes() {
  [[ $(timeout 600 grep --count --max-count="$1" 'will now block') == "$1" ]] && return
  echo "error: Ray did not start on every node: see the lines above, and $private_home on the node" >&2
  exit 1
}

# A head queries cloud metadata addresses unless its home has this file. In /tmp, as a socket's path must be short.
private_home=$(mktemp --directory "/tmp/ray-$SLURM_JOB_ID.XXXX")
echo '{}' >"$private_home/ray_bootstrap_config.yaml"
# A head exits if the path of its interpreter has a space, so it gets a path without one.
ln --symbolic "$(python -c 'import sys; print(sys.prefix)')" "$private_home/environment"
exec 3< <(HOME=$private_home python=$private_home/environment/bin/python start_node --head --temp-dir="$private_home" --include-dashboard=false \
  --port=0 --ray-client-server-port=$((20000 + SLURM_JOB_ID % 10000)))
pids=($!)
trap 'kill -KILL "${pids[@]}" 2>/dev/null || true' EXIT # on TERM, srun would end a successful job's log with an error
wait_for_nodes 1 <&3
address=$(<"$private_home/ray_current_cluster")

if ((workers = SLURM_JOB_NUM_NODES - 1)); then
  exec 4< <(exec srun --nodes=$workers --ntasks=$workers --exclude="$SLURMD_NODENAME" --whole --export=ALL \
    --kill-on-bad-exit=0 --wait=0 --quiet bash -c "$(declare -f start_node); start_node --address=$address")
  pids+=($!)
  wait_for_nodes $workers <&4
fi

trap : TERM # on pre-emption, wait while the command cleans up; when requeued, it continues where it stopped
metamod "$@" "ray.address=$address"
