#!/usr/bin/env bash
# Regenerates deepcopy, the clientset, listers, informers and the CRDs from pkg/apis.
set -euo pipefail
cd "$(dirname "$0")/.."

module=github.com/gpujob/gpujob
api=$module/pkg/apis/gpujob/v1alpha1
out=pkg/generated

# `go tool -n` builds a generator once, into Go's cache, and prints its path.
generate() { "$(go -C hack/tools tool -n "$1")" "${@:2}"; }
generate_go() { generate "$@" --go-header-file /dev/null; }

generate_go deepcopy-gen --output-file zz_generated.deepcopy.go "$api"
rm -rf "$out"
generate_go client-gen --clientset-name versioned --input-base "$module/pkg/apis" --input gpujob/v1alpha1 \
	--output-dir "$out/clientset" --output-pkg "$module/$out/clientset"
generate_go lister-gen --output-dir "$out/listers" --output-pkg "$module/$out/listers" "$api"
generate_go informer-gen --versioned-clientset-package "$module/$out/clientset/versioned" \
	--listers-package "$module/$out/listers" \
	--output-dir "$out/informers" --output-pkg "$module/$out/informers" "$api"

crd=$(generate controller-gen crd:generateEmbeddedObjectMeta=true paths="$api" output:stdout | go run ./hack/crd)
printf '%s\n' "$crd" >manifests/crd.yaml
