// The parts of a reset for a host that `join.k3s` or `join.rke2` joined. Their uninstall scripts are not used, since
// they delete the whole data directory, where k3s keeps local volumes.
import { type Distribution, DISTRIBUTIONS } from "../../support/distributions.js";
import { KUBELET_LISTENS } from "../../support/kubeletPort.js";

/** RKE2's containerd uses this folder too. */
const RUNTIME = "/run/k3s";

const whereJoined = (commands: (distribution: Distribution) => string) =>
  DISTRIBUTIONS.map((each) => `if [ -e ${each.files.config} ]; then\n${commands(each)}\nfi`).join("\n");

/** A server has the agent's folders and runtime, and RKE2 runs etcd and the API server in its containers. */
export const REFUSE_SERVER = whereJoined(
  ({
    title,
    serverService: unit,
  }) => `  if systemctl -q is-active ${unit} || systemctl -q is-enabled ${unit} 2>/dev/null; then
    echo "this host has become a server of ${title}, and Muster resets only agents. Stop and disable ${unit}.service once the cluster can spare it" >&2
    exit 1
  fi`,
);

// The agent takes its containerd with it, and leaves the containers. Each descends from a shim, which reaps it.
const KILL_CONTAINERS = String.raw`shims() {
  for pid in $(grep -ls ^containerd-shim /proc/[0-9]*/comm | cut -d/ -f3); do
    ! grep -qsaF "$shim_mark" /proc/$pid/cmdline || echo $pid
  done
}
descendants() {
  for child in $(grep -ls "^PPid:.$1$" /proc/[0-9]*/status | cut -d/ -f3); do echo $child; descendants $child; done
}
kill_containers() {
  shim_mark=$1
  for second in $(seq 60); do
    left=$(for shim in $(shims); do found=$(descendants $shim); [ -n "$found" ] && echo $found || echo $shim; done)
    [ -n "$left" ] || ${KUBELET_LISTENS} || return 0
    [ -z "$left" ] || kill -KILL $left 2>/dev/null || true
    sleep 1
  done
  [ -z "$left" ] || { echo "these processes of containers do not stop:" $left >&2; exit 1; }
}`;

/** Defines `kill_containers`, for the shims with some text in their command line. Sets `$agent_mounts` to the folder under which the containers had their mounts, or to nothing. */
export const STOP_AGENT = `${KILL_CONTAINERS}
agent_mounts=
${whereJoined(
  ({ service }) => `  systemctl -q disable ${service} 2>/dev/null || true
  [ "$(systemctl show -p LoadState --value ${service})" = not-found ] || systemctl stop ${service}
  kill_containers ${RUNTIME}/containerd/
  agent_mounts=${RUNTIME}`,
)}`;

// What the host's owner put there stays: images to import, containerd templates, and k3s's local volumes. So does the
// node password, which the server may still expect. A list of imported images would be untrue without containerd's store.
export const REMOVE_AGENT_FILES = whereJoined(
  ({
    agentFolder: agent,
    files,
  }) => `  [ ! -d ${agent}/containerd ] || find ${agent}/containerd/ -xdev -mindepth 1 -delete
  [ ! -e ${agent}/images/.cache.json ] || : >${agent}/images/.cache.json
  rm -rf --one-file-system ${RUNTIME} /run/flannel ${agent}/etc/cni
  rm -f ${agent}/*.crt ${agent}/*.key ${agent}/*.kubeconfig ${agent}/etc/*-load-balancer.json ${agent}/pod-manifests/kube-proxy.yaml
  rm -f ${files.token} ${files.kubeletConfig} ${files.nodeConfig}
  rm ${files.config}`,
);
