import { KUBELET_LISTENS } from "../../support/kubeletPort.js";
import { FOLDER, isClaimedBy, PRELUDE, printed } from "./claim.js";
import { REFUSE_SERVER, REMOVE_AGENT_FILES, STOP_AGENT } from "./k3sReset.js";

const STOP_JOIN = `if ! flock -n "$folder/turn" true; then
  kill -TERM "-$(cat "$folder/pid")" 2>/dev/null || true
fi
flock -w 60 "$folder/active" true`;

const STOP_KUBELET = `systemctl -q disable --now kubelet 2>/dev/null || true
if ${KUBELET_LISTENS}; then
  echo "a kubelet still runs that is not kubelet.service; stop it with machine.ssh.resetCommands" >&2
  exit 1
fi`;

// Only Kubernetes' containers go. containerd is restarted so that it forgets their sandboxes; others' keep running.
// containerd 2 also keeps sandboxes in a store of their own, for which ctr 1.6 has no command.
// Containers outlive a containerd that is down.
// `ctr tasks delete` would wait for ever on the output of a container that Kubernetes started.
const REMOVE_PODS = `if systemctl -q is-active containerd && command -v ctr >/dev/null; then
  ctr="timeout 30 ctr -n k8s.io"
  for second in $(seq 60); do
    tasks=$($ctr tasks list | sed -n '/STOPPED/d; 2,$s/ .*//p')
    [ -n "$tasks" ] || break
    [ $second != 60 ] || { echo "these containers do not stop:" $tasks >&2; exit 1; }
    for task in $tasks; do $ctr tasks kill --all --signal KILL $task 2>/dev/null || true; done
    sleep 1
  done
  sandboxes=$($ctr sandboxes list 2>/dev/null | sed -n '2,$s/ .*//p')
  [ -z "$sandboxes" ] || $ctr sandboxes remove --force $sandboxes
  containers=$($ctr containers list -q)
  [ -z "$containers" ] || $ctr containers delete $containers
  [ -z "$sandboxes$containers" ] || systemctl restart containerd
else
  kill_containers k8s.io
fi
if command -v ip >/dev/null; then
  for namespace in /run/netns/cni-*; do [ ! -e "$namespace" ] || ip netns delete "\${namespace##*/}" || true; done
  ip link delete cni0 2>/dev/null || true
fi`;

// A volume that is still mounted holds someone's data, so nothing is removed until none is.
const UNMOUNT_VOLUMES = String.raw`kubelet=$(readlink -m /var/lib/kubelet)
[ -n "$agent_mounts" ] || agent_mounts=$kubelet
mounts() { cut -d' ' -f5 /proc/self/mountinfo | grep -e "^$kubelet/" -e "^$agent_mounts/" | sort -r; }
mounts | while read -r mount; do umount "$(printf %b "$(printf %s "$mount" | sed 's/\\/\\0/g')")" || true; done
left=$(mounts)
[ -z "$left" ] || { echo "still mounted: $left" >&2; exit 1; }`;

const REMOVE_FILES = `[ ! -d "$kubelet" ] || find "$kubelet" -xdev -mindepth 1 -delete
rm -rf --one-file-system /var/lib/cni/networks /var/lib/cni/results /etc/kubernetes/muster-patches /etc/kubernetes/tmp
rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/pki/ca.crt /run/muster-kubeadm.json
for file in /etc/cni/net.d/*; do
  [ ! -f "$file" ] || grep -qxF "\${file##*/}" "$folder/networks" || rm -f "$file"
done
if [ -e /etc/systemd/system/kubelet.service.d/90-muster.conf ]; then
  rm -f /etc/systemd/system/kubelet.service /etc/systemd/system/kubelet.service.d/90-muster.conf
  systemctl daemon-reload
fi
rm -f /etc/sysctl.d/90-muster.conf /etc/modules-load.d/muster.conf
rm -rf ${FOLDER}/join ${FOLDER}/upgrade`;

/** Takes a host out of its cluster, if it is this machine. The claim goes last, so a reset that is cut short is seen. */
export function resetScript(machine: { owner: string; name: string }, resetCommands: string[] = []): string {
  const userSteps = resetCommands.map((command, index): [string, string] => [
    `resetCommands[${index}]`,
    `if [ ! -e "$folder/reset-${index}" ]; then
  ${printed(command.replaceAll("\r\n", "\n"))} >"$folder/command"
  "$(command -v bash || echo sh)" -e "$folder/command" 8<&- 6>&-
  touch "$folder/reset-${index}"
fi`,
  ]);
  const steps = [
    ["check", REFUSE_SERVER],
    ["stop-join", STOP_JOIN],
    // An upgrade that is under way would start the kubelet again.
    ["await-upgrade", `if [ -d ${FOLDER}/upgrade ]; then exec 6>${FOLDER}/upgrade/lock; flock -w 600 6; fi`],
    ...userSteps,
    ["stop-agent", STOP_AGENT],
    ["stop-kubelet", STOP_KUBELET],
    ["remove-pods", REMOVE_PODS],
    ["unmount-volumes", UNMOUNT_VOLUMES],
    ["remove-files", `${REMOVE_FILES}\n${REMOVE_AGENT_FILES}`],
    // The folder stays, since it is the lock that a new claim waits for.
    ["release", `rm "$folder/claim"\nfind "$folder" -mindepth 1 -delete`],
  ];
  return `${PRELUDE}
[ -d "$folder" ] || exit 0
exec 8<"$folder"; flock 8
${isClaimedBy(machine)} || exit 0
touch "$folder/deleting"
trap '[ $? = 0 ] || echo "the reset failed at step $step" >&2' EXIT
${steps.map(([name, commands]) => `step='${name}'\n${commands}`).join("\n")}`;
}
