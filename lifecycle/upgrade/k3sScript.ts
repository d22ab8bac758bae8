import { cgroupCheck } from "../join/hostChecks.js";
import { agentLog } from "../join/k3sMethod.js";
import { releaseCommands } from "../join/k3sRelease.js";
import { DOWNLOADS } from "../join/shell.js";
import type { K3sJoin } from "../model/joinSettings.js";
import { detachedScript, type Order } from "./machineScript.js";

// Starting the service would wait for ever for an agent that does not come up.
const SERVICE = String.raw`program=$(agent_path)
[ -n "$program" ] || fail "this machine has no $service.service"
installed() { "$program" --version | sed -n '1s/.* version v\([^ ]*\).*/\1/p'; }
restart_agent() {
  systemctl stop $service
  systemctl reset-failed $service 2>/dev/null || true
  systemctl start --no-block $service
}
runs_at() { systemctl -q is-active $service && node_is_ready "$1"; }
comes_up() {
  deadline=$(($(date +%s) + patience)) good=0
  while [ "$(date +%s)" -le $deadline ]; do
    [ "$(systemctl show -p NRestarts --value $service)" -lt 3 ] || { echo "$service keeps exiting"; return 1; }
    if runs_at "$1"; then good=$((good + 1)); else good=0; fi
    [ $good -lt 4 ] || return 0
    sleep 1
  done
  echo "the Node was not Ready at $1 after $patience seconds"
  return 1
}`;

// "pending" holds the new version until the outcome is settled, as in the kubelet's script.
const WORK = String.raw`is_upgraded() { [ ! -e "$folder/pending" ] && is_version "$program" "$version" && runs_at "$version"; }
prepare() {
  ! is_upgraded || return 0
  check_cgroups
  rm -rf "$folder/new"
  mkdir "$folder/new"
  fetch_program "$folder/new/agent"
  rm -f "$folder/new/agent.asset"
  sync "$folder/new/agent"
  echo "$version" >"$folder/new/prepared"
}
undo() {
  [ -e "$folder/old/agent" ] || fail "there is no earlier $title to put back"
  replace "$folder/old/agent" "$program" || fail "the old $title could not be put back from $folder/old"
  restart_agent || true
  rm -f "$folder/pending"
  old=$(installed)
  if comes_up "$old"; then echo "$title $old is back"; else fail "$title $old was put back, and is not Ready either"; fi
}
upgrade() {
  if [ -s "$folder/pending" ] && is_version "$program" "$(cat "$folder/pending")" && runs_at "$(installed)"; then
    rm "$folder/pending"
  fi
  ! is_upgraded || return 0
  grep -qsxF "$version" "$folder/new/prepared" || prepare
  rm "$folder/new/prepared"
  if [ ! -e "$folder/pending" ]; then
    rm -rf "$folder/old"
    mkdir "$folder/old"
    replace "$program" "$folder/old/agent"
  fi
  echo "$version" >"$folder/pending"
  sync "$folder/pending"
  replace "$folder/new/agent" "$program" && restart_agent && comes_up "$version" || { agent_log; undo; exit 1; }
  rm -rf "$folder/pending" "$folder/new"
}`;

/** Carries out an order on a k3s or RKE2 agent. Its one program decides the versions of the kubelet and containerd. */
export function k3sScript(order: Order, k3s: K3sJoin): string {
  const { title, service, agentFolder, mainConfig } = k3s.distribution;
  const dropIns = `${agentFolder}/etc/kubelet.conf.d`;
  const acceptsV1 = `grep -qsE '^[^#]*(failCgroupV1"?: *|fail-cgroupv1=)false' ${dropIns}/* ${mainConfig} ${mainConfig}.d/*`;
  const functions = `title=${title} service=${service} kubeconfig=${agentFolder}/kubelet.kubeconfig
check_cgroups() { ${cgroupCheck(order.version, acceptsV1, `failCgroupV1: false in a file in ${dropIns}`) || "true"}; }
agent_log() { ${agentLog(k3s.distribution)}; }
${DOWNLOADS}
${releaseCommands(k3s, order.version)}
${SERVICE}
${WORK}`;
  return detachedScript(order, functions);
}
