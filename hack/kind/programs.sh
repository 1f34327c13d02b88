#!/usr/bin/env bash
# programs.sh [NAME...] installs these environments of programs.txt, or all, where the workers see each as /mnt/NAME/env.
# shellcheck source=hack/kind/lib.sh
. "$(dirname "$0")/lib.sh"

names=("$@")
# shellcheck disable=SC2207 # the names are words
(($# > 0)) || names=($(awk '!/^#/ {print $1}' "$HERE/programs.txt"))
for name in "${names[@]}"; do
	line=$(grep "^$name " "$HERE/programs.txt") || die "programs.txt has no environment named $name"
	read -ra packages <<<"${line#* }"
	[[ $(cat "$CACHE/$name/packages" 2>/dev/null) == "${packages[*]}" ]] && continue
	if [[ $(uname) != Linux ]] || ! command -v micromamba >/dev/null; then
		die "the tests with real programs need Linux and micromamba"
	fi
	log "installing ${packages[*]} from conda-forge into $CACHE/$name"
	rm -rf "${CACHE:?}/$name"/{env,packages}
	quietly micromamba create --yes --prefix "$CACHE/$name/env" --relocate-prefix "/mnt/$name/env" \
		--override-channels --channel conda-forge "${packages[@]}"
	echo "${packages[*]}" >"$CACHE/$name/packages"
done
