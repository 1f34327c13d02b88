#!/usr/bin/env bash
# Writes a release to dist/: the kubectl plugin for each of PLATFORMS, the controller and the
# agent for this machine if it runs Linux (the agent needs cgo), install.yaml and checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($# != 5)); then
	echo "usage: $0 VERSION LDFLAGS CONTROLLER_IMAGE AGENT_IMAGE INIT_IMAGE; or use make dist" >&2
	exit 2
fi
version=$1 ldflags=$2 controller_image=$3 agent_image=$4 init_image=$5
read -ra platforms <<<"${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}"
kubectl=$(command -v kubectl || echo "$(hack/binaries.sh)/kubectl")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"

# archive NAME OS/ARCH PACKAGE...
archive() {
	local name=$1_${version}_${2/\//_} platform=$2
	shift 2
	echo "dist/$name.tar.gz"
	GOOS=${platform%/*} GOARCH=${platform#*/} go build -ldflags "$ldflags" -o "$work/$name/" "$@"
	# kubectl completes a plugin's arguments by running it under this name.
	[[ ! -e $work/$name/kubectl-gpujob ]] || ln -s kubectl-gpujob "$work/$name/kubectl_complete-gpujob"
	cp LICENSE "$work/$name"
	(cd "$work/$name" && tar -czf "../dist/$name.tar.gz" -- *)
}

for platform in "${platforms[@]}"; do
	CGO_ENABLED=0 archive kubectl-gpujob "$platform" ./cmd/kubectl-gpujob
done
if [[ $(go env GOHOSTOS) == linux ]]; then
	archive gpujob "linux/$(go env GOHOSTARCH)" ./cmd/gpujob-controller ./cmd/gpujob-agent
fi

echo "dist/install.yaml, for $controller_image, $agent_image and $init_image"
"$kubectl" kustomize manifests |
	sed -e "s|image: gpujob-controller:dev\$|image: $controller_image|" \
		-e "s|--init-image=gpujob-init:dev\$|--init-image=$init_image|" \
		-e "s|image: gpujob-agent:dev\$|image: $agent_image|" >"$work/dist/install.yaml"

(cd "$work/dist" && shasum -a 256 -- * >../SHA256SUMS && mv ../SHA256SUMS .)
rm -rf dist
mv "$work/dist" dist
