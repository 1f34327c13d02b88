# shellcheck shell=bash
# Settings and functions that the scripts here share. Source it; it starts nothing.
# shellcheck disable=SC2034 # the variables are for those scripts
set -euo pipefail

HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(cd "$HERE/../.." && pwd)
# Keep this path short: the private engine's socket lives under it.
CACHE=${GPUJOB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpujob}/kind
STATE=$CACHE/run

K8S_VERSION=1.34.3
KIND_VERSION=0.31.0
RUNC_VERSION=1.4.1
COREDNS_VERSION=1.8.4
CONTAINERD_VERSION=v2.2.10

CLUSTER=gpujob
# Two workers run the agent, and the third a device plugin.
AGENT_WORKERS=("$CLUSTER-worker" "$CLUSTER-worker2")
COUNTED_WORKER=$CLUSTER-worker3
# The image that examples/hello.yaml and the tests run.
JOB_IMAGE=docker.io/library/debian:bookworm-slim
STOCK_NODE_IMAGE=kindest/node:v$K8S_VERSION

LOCAL_REPO=localhost/kind # names local images only; nothing is pulled
LOCAL_NODE_IMAGE=$LOCAL_REPO/node:v$K8S_VERSION
CGROUP=kind-$CLUSTER
TOOLS=$CACHE/tools-$K8S_VERSION-$KIND_VERSION-$RUNC_VERSION-$COREDNS_VERSION
CONTAINERD=$CACHE/containerd-$CONTAINERD_VERSION

export PATH=$ROOT/bin:$CACHE/bin:$TOOLS/bin:$PATH
export KUBECONFIG=$STATE/kubeconfig

log() { printf '[%4ds] %s\n' "$SECONDS" "$*" >&2; }
die() {
	echo "error: $*" >&2
	exit 1
}

# quietly COMMAND... shows the command's output only if it fails.
quietly() {
	local output status=0
	output=$("$@" 2>&1) || status=$?
	((status == 0)) || tail -n 40 <<<"$output" >&2
	return "$status"
}

# Prints "stock" or "local" while there is a cluster or part of one, and else nothing.
mode() { cat "$STATE/mode" 2>/dev/null || true; }

# Prints the pid of the private engine, or fails if it is not running. The command
# line is checked so that a stale pid file never names somebody else's process.
engine_pid() {
	local pid
	pid=$(cat "$STATE/docker.pid" 2>/dev/null) &&
		grep -qzxF -- "--pidfile=$STATE/docker.pid" "/proc/$pid/cmdline" 2>/dev/null &&
		echo "$pid"
}

# Runs a command where it can reach the cluster and the engine under it.
inside() {
	if [[ $(mode) == stock ]]; then
		"$@"
	else
		local pid
		pid=$(engine_pid) || die "there is no cluster: run make kind-up"
		DOCKER_HOST=unix://$STATE/docker.sock nsenter --net --target "$pid" "$@"
	fi
}

cluster_is_up() { [[ -e $STATE/ready ]] && (inside kubectl get --raw /readyz --request-timeout=20s) &>/dev/null; }

# add_binary ROOTFS FILE copies a program and the shared libraries that it needs. ldd
# calls conda-forge's Go programs static, but they still need the ELF loader.
add_binary() {
	install -D -t "$1/usr/local/bin" "$2"
	{
		ldd "$2" 2>/dev/null || true
		ldd /bin/true
	} | grep -oP '(^|\s)\K/\S+' | sort -u | xargs cp -L --parents -t "$1"
}

# pack_image NAME ROOTFS OUT [CONFIG_JSON] writes a one-layer image archive, with no
# engine. The same files give the same image.
pack_image() {
	local name=$1 rootfs=$2 out=$3 config=${4:-'{}'} tmp
	tmp=$(mktemp -d "$CACHE/pack.XXXXXX")
	tar -C "$rootfs" --numeric-owner --sort=name --mtime=@1 -cf "$tmp/layer.tar" .
	jq -n --argjson config "$config" --arg arch "$(dpkg --print-architecture)" \
		--arg id "sha256:$(sha256sum <"$tmp/layer.tar" | cut -d' ' -f1)" \
		'{os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: [$id]},
		  config: ({Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]} + $config)}' >"$tmp/config.json"
	jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$tmp/manifest.json"
	tar -C "$tmp" -cf "$out.part" manifest.json config.json layer.tar
	mv "$out.part" "$out"
	rm -rf "$tmp"
}
