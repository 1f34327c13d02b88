#!/usr/bin/env bash
# Makes sure that there is a kind cluster of one control plane and three workers.
# GPUJOB_KIND=stock|local picks the node image; by default it is kind's own if Docker can pull that.
# shellcheck source=hack/kind/lib.sh
. "$(dirname "$0")/lib.sh"

choose_mode() {
	if [[ -n ${GPUJOB_KIND:-} ]]; then
		echo "$GPUJOB_KIND"
	elif docker info &>/dev/null && log "pulling $STOCK_NODE_IMAGE" &&
		{ docker image inspect "$STOCK_NODE_IMAGE" || docker pull "$STOCK_NODE_IMAGE"; } &>/dev/null; then
		echo stock
	else
		log "no Docker engine here can pull $STOCK_NODE_IMAGE, so the node image is built locally"
		echo local
	fi
}

program_mounts() {
	local name
	grep -v '^#' "$HERE/programs.txt" | while read -r name _; do
		mkdir -p "$CACHE/$name"
		echo "  - {hostPath: \"$CACHE/$name\", containerPath: /mnt/$name, readOnly: true}"
	done
}

# The workers share one folder, as they would a network volume, and have a place for each environment of programs.txt.
config() {
	cat <<-YAML
		kind: Cluster
		apiVersion: kind.x-k8s.io/v1alpha4
		networking: {disableDefaultCNI: $1}
		nodes:
		- role: control-plane
		- &worker
		  role: worker
		  extraMounts:
		  - {hostPath: "$STATE/data", containerPath: /mnt/data}
		$(program_mounts)
		- *worker
		- *worker
		kubeadmConfigPatches:
		- |
		  kind: ClusterConfiguration
		  imageRepository: $2
		  # On a starved machine a missed lease renewal would restart them.
		  controllerManager: {extraArgs: {leader-elect: "false"}}
		  scheduler: {extraArgs: {leader-elect: "false"}}
	YAML
}

# create NODE_IMAGE OWN_NETWORK IMAGE_REPOSITORY
create() {
	log "creating the cluster"
	config "$2" "$3" >"$STATE/kind.yaml"
	quietly inside kind create cluster --retain --name "$CLUSTER" --image "$1" --config "$STATE/kind.yaml"
}

stock_cluster() {
	command -v kubectl >/dev/null || die "kubectl is not on PATH"
	if [[ $(kind version 2>/dev/null) != *"v$KIND_VERSION"* ]]; then
		log "installing kind $KIND_VERSION into $CACHE/bin"
		GOBIN=$CACHE/bin go install "sigs.k8s.io/kind@v$KIND_VERSION"
		hash -r
	fi
	create "$STOCK_NODE_IMAGE" false registry.k8s.io
	for node in "${AGENT_WORKERS[@]}" "$COUNTED_WORKER"; do
		quietly docker exec "$node" crictl pull "$JOB_IMAGE"
	done
}

local_cluster() {
	if ((EUID != 0)) || ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release || ! command -v micromamba >/dev/null; then
		die "start a Docker engine that can pull $STOCK_NODE_IMAGE; without one this needs root, Debian 12 and micromamba"
	fi
	"$HERE/node-image.sh"
	log "starting a private Docker engine"
	"$HERE/local-engine.sh"
	quietly inside docker load -i "$CACHE/node.tar"
	create "$LOCAL_NODE_IMAGE" true "$LOCAL_REPO"
	# kubeadm's Corefile needs a newer CoreDNS, and forwards to an upstream that is not there.
	quietly inside kubectl -n kube-system patch configmap coredns -p \
		'{"data": {"Corefile": ".:53 {\n errors\n health\n ready\n kubernetes cluster.local in-addr.arpa ip6.arpa\n reload\n}\n"}}'
	quietly inside kubectl -n kube-system delete pods --selector k8s-app=kube-dns --wait=false
}

cluster_is_up && exit
"$HERE/down.sh"
mode=$(choose_mode)
[[ $mode == stock || $mode == local ]] || die "GPUJOB_KIND is '$mode'; it must be stock or local"
mkdir -p "$STATE/data"
echo "$mode" >"$STATE/mode"
"${mode}_cluster"
quietly inside kubectl wait --for=condition=Ready nodes --all --timeout=300s
touch "$STATE/ready"
