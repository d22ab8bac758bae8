// The step of a reset that removes Kubernetes' containers. Those of Docker and others keep running.

// Containers outlive a containerd that is down, or that went with its k3s agent. Each descends from a shim, which reaps
// it. A shim in another PID namespace belongs to a cluster inside a container, such as kind's.
// The kubelet's cgroup has the containers of any other runtime, unless the whole host is in it.
const KILL_LEFTOVERS = String.raw`shims() {
  for pid in $(grep -ls ^containerd-shim /proc/[0-9]*/comm | cut -d/ -f3); do
    [ "$(readlink /proc/$pid/ns/pid)" = "$(readlink /proc/self/ns/pid)" ] || continue
    ! grep -qsaF k8s.io /proc/$pid/cmdline || echo $pid
  done
}
descendants() {
  for child in $(grep -ls "^PPid:.$1$" /proc/[0-9]*/status | cut -d/ -f3); do echo $child; descendants $child; done
}
in_pod_cgroups() {
  grep -qs ':/kubepods[./]' /proc/1/cgroup || grep -ls ':/kubepods[./]' /proc/[0-9]*/cgroup | cut -d/ -f3
}
for second in $(seq 60); do
  left=$(for shim in $(shims); do found=$(descendants $shim); [ -n "$found" ] && echo $found || echo $shim; done; in_pod_cgroups)
  [ -n "$left" ] || break
  [ $second != 60 ] || { echo "these processes of containers do not stop:" $left >&2; exit 1; }
  kill -KILL $left 2>/dev/null || true
  sleep 1
done`;

// containerd is restarted so that it forgets the sandboxes, and alone: a docker.service that requires it would follow.
// containerd 2 also keeps sandboxes in a store of their own, for which ctr 1.6 has no command.
// `ctr tasks delete` would wait for ever on the output of a container that Kubernetes started.
// On cgroup v1, `--all` goes by the devices cgroup, out of which systemd may have moved even the first process.
const REMOVE_FROM_CONTAINERD = `if systemctl -q is-active containerd && command -v ctr >/dev/null; then
  ctr="timeout 30 ctr -n k8s.io"
  for second in $(seq 60); do
    tasks=$($ctr tasks list | sed -n '/STOPPED/d; 2,$s/ .*//p')
    [ -n "$tasks" ] || break
    [ $second != 60 ] || { echo "these containers do not stop:" $tasks >&2; exit 1; }
    for task in $tasks; do
      for which in --all ""; do $ctr tasks kill $which --signal KILL $task 2>/dev/null || true; done
    done
    sleep 1
  done
  sandboxes=$($ctr sandboxes list 2>/dev/null | sed -n '2,$s/ .*//p')
  [ -z "$sandboxes" ] || $ctr sandboxes remove --force $sandboxes
  containers=$($ctr containers list -q)
  [ -z "$containers" ] || $ctr containers delete $containers
  [ -z "$sandboxes$containers" ] || systemctl restart --job-mode=ignore-dependencies containerd
fi`;

export const REMOVE_PODS = `${REMOVE_FROM_CONTAINERD}
${KILL_LEFTOVERS}
if command -v ip >/dev/null; then
  for namespace in /run/netns/cni-*; do [ ! -e "$namespace" ] || ip netns delete "\${namespace##*/}" || true; done
  ip link delete cni0 2>/dev/null || true
fi`;
