// The parts of a reset for a host that runs k3s or RKE2. Their uninstall scripts are not used, since they delete the
// whole data directory, where k3s keeps local volumes.
import { type Distribution, DISTRIBUTIONS } from "../../support/distributions.js";

/** RKE2's containerd uses this folder too. */
export const AGENT_RUNTIME = "/run/k3s";

export const agentStore = ({ agentFolder }: Distribution): string =>
  `${agentFolder}/containerd/io.containerd.* ${agentFolder}/containerd/tmpmounts`;

// Also after a script join, whose agent would otherwise be back at the next boot. An agent with another data-dir is
// left to `resetCommands`, since nothing shows which cluster it belongs to.
export const STOP_AGENT = DISTRIBUTIONS.map(
  ({ service, agentFolder }) => `if [ -d ${agentFolder} ]; then
  systemctl -q disable ${service} 2>/dev/null || true
  [ "$(systemctl show -p LoadState --value ${service})" = not-found ] || systemctl stop ${service}
fi`,
).join("\n");

// The credentials go after a script join too, or the preflight would refuse the host.
// What the host's owner put there stays: images to import, containerd templates, and k3s's local volumes. So does the
// node password, which the server may still expect. A list of imported images would be untrue without containerd's store.
export const REMOVE_AGENT_FILES = DISTRIBUTIONS.map((distribution) => {
  const { agentFolder: agent, files } = distribution;
  return `remove_files ${agent}/*.crt ${agent}/*.key ${agent}/*.kubeconfig ${agent}/etc/*-load-balancer.json ${agent}/pod-manifests/kube-proxy.yaml
if [ -e ${files.config} ]; then
  remove_folders ${agentStore(distribution)} ${AGENT_RUNTIME}
  [ ! -e ${agent}/images/.cache.json ] || : >${agent}/images/.cache.json
  rm -rf --one-file-system /run/flannel ${agent}/etc/cni
  rm -f ${agent}/containerd/containerd*.log*
  rm -f ${files.token} ${files.kubeletConfig} ${files.nodeConfig}
  rm ${files.config}
fi`;
}).join("\n");
