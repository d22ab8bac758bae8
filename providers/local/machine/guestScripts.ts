// The programs inside a machine that stand in for an operating system's own.
import { BUSYBOX_IMAGE } from "../cluster/image.js";

export const GUEST_PATH = "/usr/local/bin:/run/muster/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/** On the machine's disk rather than in its /run, so that the host can read it. */
export const SERVICES = "/var/lib/muster/services";
export const FETCHED_KUBELET = "/var/cache/muster/kubelet";

/** The first process. It starts a service again whenever it exits, and its `wait` reaps orphans. */
export const INIT = `#!/bin/sh
supervise() {
  while :; do
    while [ -e ${SERVICES}/$1.off ]; do sleep 0.2; done
    /etc/muster/$1 >>/var/log/$1.log 2>&1 &
    echo $! >${SERVICES}/$1.pid
    wait $!
    rm -f ${SERVICES}/$1.pid
    touch ${SERVICES}/$1.exited
    sleep 1
  done
}
# On cgroup v2, a cgroup either holds processes or passes controllers on.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir /sys/fs/cgroup/system
  echo 0 >/sys/fs/cgroup/system/cgroup.procs
  for name in $(cat /sys/fs/cgroup/cgroup.controllers); do echo +$name >/sys/fs/cgroup/cgroup.subtree_control; done
fi
supervise containerd &
until [ -S /run/containerd/containerd.sock ]; do
  [ ! -e ${SERVICES}/containerd.exited ] || { tail -n 3 /var/log/containerd.log; exit 1; }
  sleep 0.1
done
ctr -n k8s.io images import --no-unpack /run/muster/busybox.tar || { echo "cannot import ${BUSYBOX_IMAGE}"; exit 1; }
supervise kubelet &
touch ${SERVICES}/booted
wait
`;

export const SYSTEMCTL = `#!/bin/sh
verb= service= quiet=
for word; do
  case $word in
    -q | --quiet) quiet=1 ;;
    -*) ;;
    *) if [ -z "$verb" ]; then verb=$word; else service=\${word%.service}; fi ;;
  esac
done
state=${SERVICES}/$service
stop() {
  touch "$state.off"
  while pid=$(cat "$state.pid" 2>/dev/null); do kill -KILL "$pid" 2>/dev/null; sleep 0.1; done
}
start() {
  rm -f "$state.off" "$state.exited"
  until [ -e "$state.pid" ] || [ -e "$state.exited" ]; do sleep 0.1; done
}
case $verb:$service in
  daemon-reload:) ;;
  start:kubelet | start:containerd) start ;;
  stop:kubelet | stop:containerd) stop ;;
  restart:kubelet | restart:containerd) stop; start ;;
  is-active:kubelet | is-active:containerd)
    if [ -e "$state.pid" ]; then answer=active; else answer=inactive; fi
    [ -n "$quiet" ] || echo $answer
    [ $answer = active ] ;;
  *) echo "A local machine has no systemd. It can start, stop and restart kubelet and containerd." >&2; exit 1 ;;
esac
`;

/** Prints the path of a kubelet at version $1: one in the host's cache, else one that the provider's `run` fetches. */
export const KUBELET_SOURCE = `#!/bin/sh
prefix=/run/muster/conda/kubernetes-node-$1
installed=$(ls -d "$prefix/.installed" "$prefix".*/.installed 2>/dev/null | sort -V | tail -n 1)
[ -z "$installed" ] || { echo "\${installed%/*}/bin/kubelet"; exit; }
[ -n "$MUSTER_HOST_LISTENS" ] || { echo "kubelet $1 is not in the host's cache" >&2; exit 1; }
echo "$1" >&3
read -r answer <&3
[ "$answer" = fetched ] || { echo "$answer" >&2; exit 1; }
echo ${FETCHED_KUBELET}
`;
