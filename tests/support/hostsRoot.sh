#!/bin/sh
# Builds what the test hosts boot from, into the folder "$1":
#   stock/    Debian with systemd, sshd and cloud-init, and nothing of Kubernetes
#   apt/      a repository of the packages that a join installs
#   runtime/  those packages installed, as a layer for hosts whose image already has containerd
set -eu
test ! -e "$1/.built" || exit 0
rm -rf "$1"
mkdir -p "$1/apt" "$1/runtime"
cd "$1"

debootstrap --variant=minbase \
  --include=systemd,systemd-sysv,dbus,openssh-server,sudo,curl,ca-certificates,iproute2,procps,kmod bookworm stock
printf '#!/bin/sh\nexit 101\n' >stock/usr/sbin/policy-rc.d
chmod +x stock/usr/sbin/policy-rc.d
cp /etc/hosts stock/etc/hosts
apt="chroot stock env DEBIAN_FRONTEND=noninteractive apt-get -qy --no-install-recommends -o Dpkg::Options::=--force-unsafe-io"
$apt update
$apt install cloud-init
$apt clean
$apt install --download-only containerd containernetworking-plugins iptables conntrack
mv stock/var/cache/apt/archives/*.deb apt/
rm -rf stock/usr/sbin/policy-rc.d stock/var/lib/apt/lists/* stock/etc/ssh/ssh_host_* stock/var/cache/apt/*.bin
: >stock/etc/machine-id
: >stock/etc/resolv.conf

number=0
for package in apt/*.deb; do
  number=$((number + 1))
  mv "$package" "apt/$number.deb"
  package=apt/$number.deb
  dpkg-deb --field "$package" >>apt/Packages
  printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' "$number" "$(stat -c %s "$package")" \
    "$(sha256sum <"$package" | cut -c-64)" >>apt/Packages
done

mkdir work merged
unshare --mount sh -ec '
  mount -t overlay overlay -o lowerdir=stock,upperdir=runtime,workdir=work merged
  mount --bind apt merged/mnt
  chroot merged sh -c "dpkg --force-unsafe-io --install /mnt/*.deb"'
rm -r work merged
touch .built
