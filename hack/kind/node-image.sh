#!/usr/bin/env bash
# Assembles a kind node image, $CACHE/node.tar, with no registry. It is made again when its recipe changes.
# shellcheck source=hack/kind/lib.sh
. "$(dirname "$0")/lib.sh"

"$HERE/local-tools.sh"
etcd=$("$ROOT/hack/binaries.sh" etcd)/etcd

stamp=$({ echo "$etcd" && cat "$HERE"/{lib.sh,node-image.sh} "$HERE"/node/*; } | sha256sum)
[[ -f $CACHE/node.tar && $(cat "$CACHE/node.stamp" 2>/dev/null) == "$stamp" ]] && exit

log "assembling the node image"
umask 022
work=$CACHE/work root=$CACHE/work/node
rm -rf "$work"
mkdir -p "$root"/kind/images/{all,control-plane} "$root"/{etc/containerd,usr/local/bin}
tar -C "$root" -xf "$CACHE/debian.tar"

wanted=$(kubeadm config images list --image-repository "$LOCAL_REPO" --kubernetes-version "v$K8S_VERSION")
# pod_image NAME ROLE [CONFIG_JSON] packs $work/NAME under the tag that kubeadm wants.
pod_image() { pack_image "$(grep "/$1:" <<<"$wanted")" "$work/$1" "$root/kind/images/$2/$1.tar" "${3:-}"; }

for name in kube-apiserver kube-controller-manager kube-scheduler; do
	add_binary "$work/$name" "$TOOLS/bin/$name"
	pod_image "$name" control-plane
done
add_binary "$work/etcd" "$etcd"
pod_image etcd control-plane
add_binary "$work/coredns" "$TOOLS/bin/coredns"
pod_image coredns all '{"Entrypoint": ["coredns"]}'

mkdir "$work/pause"
gcc -static -Os -s -o "$work/pause/pause" "$HERE/node/pause.c"
pod_image pause all '{"Entrypoint": ["/pause"]}'

# kube-proxy runs iptables, which loads its extensions at run time.
add_binary "$work/kube-proxy" "$TOOLS/bin/kube-proxy"
add_binary "$work/kube-proxy" /usr/sbin/xtables-nft-multi
cp -rL --parents /usr/lib/*/xtables /lib/*/libm.so.6 /etc/protocols -t "$work/kube-proxy"
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$work/kube-proxy/usr/local/bin/$name"; done
pod_image kube-proxy all

# A stand-in for the jobs' image: BusyBox, and the C library for programs that are mounted in.
install -D -t "$work/job/bin" /bin/busybox
chroot "$work/job" /bin/busybox --install -s /bin
add_binary "$work/job" /bin/bash
ln -s ../usr/local/bin/bash "$work/job/bin/bash" # where scripts name it
cp -L --parents /lib/*/lib{m,dl,rt,util,pthread,resolv}.so.[0-9] -t "$work/job"
install -d -m 1777 "$work/job/tmp"
install -d "$work/job/etc" "$work/job/root"
echo 'root:x:0:0:root:/root:/bin/sh' >"$work/job/etc/passwd"
pack_image "$JOB_IMAGE" "$work/job" "$root/kind/images/all/job.tar" '{"Cmd": ["bash"]}'

install -t "$root/usr/local/bin" "$TOOLS"/bin/{kubelet,kubeadm,kubectl,runc} \
	"$CONTAINERD"/{containerd,containerd-shim-runc-v2,ctr} "$HERE"/node/{entrypoint,systemctl}
cp -L "$TOOLS/lib/libseccomp.so.2" "$root/usr/lib/" # for runc
sed "s|@PAUSE@|$(grep /pause: <<<"$wanted")|" "$HERE/node/containerd.toml" >"$root/etc/containerd/config.toml"
echo "v$K8S_VERSION" >"$root/kind/version"
pack_image "$LOCAL_NODE_IMAGE" "$root" "$CACHE/node.tar" '{"Entrypoint": ["tini", "--", "entrypoint"]}'
echo "$stamp" >"$CACHE/node.stamp"
rm -rf "$work"
