#!/usr/bin/env bash
# Starts the kind cluster unless it is up, installs gpujob from the working tree, and says what to try.
# shellcheck source=hack/kind/lib.sh
. "$(dirname "$0")/lib.sh"

"$HERE/cluster.sh"
"$HERE/install.sh"

cat <<TEXT

gpujob runs on three workers with 8 simulated GPUs each. Two are exclusive. $COUNTED_WORKER is
counted: a device plugin offers its GPUs, and other pods can ask for nvidia.com/gpu there. Try:

    hack/kind/in.sh kubectl apply -f examples/hello.yaml
    hack/kind/in.sh kubectl get gpujobs
    hack/kind/in.sh kubectl gpujob logs hello
    hack/kind/in.sh kubectl gpujob gpus

hack/kind/in.sh alone opens a shell in which plain kubectl and kubectl gpujob reach this cluster.
Your own kubeconfig is untouched. make kind-down deletes the cluster.
TEXT
[[ $(mode) == stock ]] || echo "It has no registry: jobs can only run ${JOB_IMAGE##*/}, a small stand-in made of BusyBox and bash."
