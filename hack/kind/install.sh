#!/usr/bin/env bash
# Puts images of the working tree into the cluster and installs or restarts gpujob from the manifests,
# and the device plugin of simulated GPUs on the counted worker.
# shellcheck source=hack/kind/lib.sh
. "$(dirname "$0")/lib.sh"

plugin=simulated-device-plugin

# load_local PROGRAM USER packs a program as its Dockerfile would. Simulated GPUs need no CDI hook.
load_local() {
	local name=${1##*/}
	local work=$STATE/$name
	umask 022
	add_binary "$work" "$1"
	pack_image "docker.io/library/$name:dev" "$work" "$work.tar" "{\"User\": \"$2\", \"Entrypoint\": [\"/usr/local/bin/$name\"]}"
	quietly inside kind load image-archive --name "$CLUSTER" "$work.tar"
	rm -rf "$work" "$work.tar"
}

log "loading gpujob's images"
if [[ $(mode) == stock ]]; then
	images=(gpujob-controller:dev gpujob-agent:dev "$plugin:dev" gpujob-init:dev)
	quietly make -C "$ROOT" images CONTROLLER_IMAGE="${images[0]}" AGENT_IMAGE="${images[1]}" INIT_IMAGE="${images[3]}"
	# As an archive, because .dockerignore keeps test/ out of a folder's context.
	COPYFILE_DISABLE=1 tar -C "$ROOT" -cf - go.mod go.sum internal pkg test/deviceplugin |
		quietly docker build --file test/deviceplugin/Dockerfile --tag "${images[2]}" -
	quietly kind load docker-image --name "$CLUSTER" "${images[@]}"
else
	quietly go -C "$ROOT" build -ldflags '-s -w' -o "$CACHE/$plugin" ./test/deviceplugin
	load_local "$ROOT/bin/gpujob-controller" 65532:65532
	load_local "$ROOT/bin/gpujob-agent" 0:0
	load_local "$CACHE/$plugin" 0:0
	load_local "$ROOT/bin/gpujob-init" 65532:65532
fi

log "installing gpujob"
k() { quietly inside kubectl --namespace gpujob-system "$@"; }
workloads=(deployment/gpujob-controller daemonset/gpujob-agent)
installed=$(inside kubectl --namespace gpujob-system get "${workloads[@]}" --ignore-not-found -o name)
k label nodes --overwrite "${AGENT_WORKERS[@]}" gpujob.dev/enabled=true
# What NVIDIA's feature discovery would say of the workers. Only a counted node's labels are read.
k label nodes --overwrite "${AGENT_WORKERS[@]}" "$COUNTED_WORKER" \
	nvidia.com/gpu.{product=Simulated-NVIDIA-H100-80GB-HBM3,memory=81559,count=8,replicas=1}
k label nodes --overwrite "$COUNTED_WORKER" nvidia.com/gpu.deploy.device-plugin=true gpujob.dev/shared=true
quietly inside kubectl apply -f "$HERE/device-plugin.yaml"
quietly inside kubectl apply -k "$HERE"
# The images' names have not changed, so nothing else would replace the pods.
if [[ -n $installed ]]; then
	k rollout restart "${workloads[@]}"
	quietly inside kubectl --namespace kube-system rollout restart "daemonset/$plugin"
fi
k rollout status --timeout=300s "${workloads[@]}"
quietly inside kubectl --namespace kube-system rollout status --timeout=300s deployment/coredns "daemonset/$plugin"
k wait --timeout=300s "node/$COUNTED_WORKER" '--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=8'
log "ready"
