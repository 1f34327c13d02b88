#!/usr/bin/env bash
# Fails if the generated code or the CRD differs from what pkg/apis gives. It
# generates in a copy, so the working tree is left alone.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum hack internal manifests pkg "$copy"
"$copy/hack/update-codegen.sh"
if ! { diff -ru pkg "$copy/pkg" && diff -u manifests/crd.yaml "$copy/manifests/crd.yaml"; }; then
	echo "generated files are out of date: run hack/update-codegen.sh" >&2
	exit 1
fi
