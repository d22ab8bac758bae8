import { KUBELET_LISTENS } from "../../support/kubeletPort.js";
import { FOLDER, isClaimedBy, PRELUDE, printed } from "./claim.js";
import { REMOVE_PODS } from "./containers.js";
import { REMOVE_AGENT_FILES, STOP_AGENT } from "./k3sReset.js";
import { REFUSE_CONTROL_PLANE } from "./reuse.js";
import { REMOVE_KUBELET_STATE, UNMOUNT_VOLUMES } from "./stateFolders.js";

const STOP_JOIN = `if ! flock -n "$folder/turn" true; then
  kill -TERM "-$(cat "$folder/pid")" 2>/dev/null || true
fi
flock -w 60 "$folder/active" true`;

// RKE2's kubelet outlives its agent for a moment.
const STOP_KUBELET = `systemctl -q disable --now kubelet 2>/dev/null || true
for second in $(seq 60); do ${KUBELET_LISTENS} || break; sleep 1; done
if ${KUBELET_LISTENS}; then
  echo "a kubelet still runs that is not kubelet.service; stop and disable it with machine.ssh.resetCommands" >&2
  exit 1
fi`;

const REMOVE_FILES = `${REMOVE_KUBELET_STATE}
rm -rf --one-file-system /var/lib/cni/networks /var/lib/cni/results /etc/kubernetes/muster-patches /etc/kubernetes/tmp
remove_files /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/pki/ca.crt /run/muster-kubeadm.json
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
    ["check", `${REFUSE_CONTROL_PLANE}\ntouch "$folder/deleting"`],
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
trap '[ $? = 0 ] || echo "the reset failed at step $step" >&2' EXIT
${steps.map(([name, commands]) => `step='${name}'\n${commands}`).join("\n")}`;
}
