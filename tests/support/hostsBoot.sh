#!/bin/sh
# The first process of one test host's namespaces: boots the folder "$1" over the layers "$2", at the address "$3".
# Everything ends when its input does, so no host outlives the test that started it.
set -eu
folder=$1 layers=$2 address=$3
echo unshared
read -r _

ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
ip route add "${address%.*.*}.0.0/16" via "${address%.*}.1"
# Kubernetes picks a node's address by the default route. Nobody is at .254, so nothing leaves this machine.
ip route add default via "${address%.*}.254"

cd "$folder"
mkdir -p work root containerd kubelet
mount -t overlay overlay -o "lowerdir=$layers,upperdir=$folder/upper,workdir=$folder/work,volatile" root
mount -t tmpfs tmpfs /run

boot() {
  # containerd cannot stack overlays on an overlay, and the kubelet wants a real disk.
  systemd-nspawn --quiet --directory=root --register=no --keep-unit --capability=all --console=passive \
    --system-call-filter='@keyring bpf' --resolv-conf=off --timezone=off --link-journal=no --bind-ro=/dev/kmsg \
    --bind="$folder/containerd:/var/lib/containerd" --bind="$folder/kubelet:/var/lib/kubelet" \
    --hostname="${folder##*/}" /usr/local/sbin/nested-init
}
REBOOT=133
(until boot || [ $? != $REBOOT ]; do :; done) >boot.log 2>&1 &
cat >/dev/null
