// What DaemonSets lose with a deleted Node. No drain moves their pods, so the other forecasts do not see them.
import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import { nameOf } from "../../kube/kinds.js";
import { targetsNode } from "../../kube/scheduling.js";
import { isDaemon, isOwnedBy, isTerminating } from "../drain/podRules.js";
import type { Workloads } from "../drain/workloads.js";

// What network, storage and monitoring agents mount: the host's own files, and state that they make again.
const HOST_FOLDERS = [
  ...["/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp", "/usr"],
  ...["/home/kubernetes", "/opt/cni", "/var/amazon", "/var/log", "/var/run", "/var/tmp"],
  ...["calico", "cni", "containerd", "containers", "docker", "kubelet"].map((name) => `/var/lib/${name}`),
  ...["datadog-agent", "google-fluentbit", "waagent"].map((name) => `/var/lib/${name}`),
  ...["k3s/agent", "k3s/data", "rke2/agent", "rke2/data"].map((name) => `/var/lib/rancher/${name}`),
];

function isHostsOwn(path: string): boolean {
  const folder = path.replace(/\/*$/, "/");
  const isParent = ["/", "/var/", "/var/lib/"].includes(folder);
  return isParent || HOST_FOLDERS.some((own) => folder.startsWith(`${own}/`));
}

const daemonsOn = (workloads: Workloads, node: V1Node) =>
  workloads.podsOn(nameOf(node)).filter((pod) => isDaemon(pod) && !isTerminating(pod));

export function daemonsWithData(workloads: Workloads, node: V1Node): V1Pod[] {
  return daemonsOn(workloads, node).filter(({ spec }) =>
    spec?.volumes?.some(({ hostPath }) => hostPath && !isHostsOwn(hostPath.path)),
  );
}

/** The pods whose DaemonSet would not target this Node's replacement without the labels that `strip` takes off. */
export async function daemonsNeeding(
  workloads: Workloads,
  strip: (node: V1Node) => V1Node,
  node: V1Node,
  replacement: V1Node,
): Promise<V1Pod[]> {
  const bare = strip(node);
  if (isDeepStrictEqual(bare.metadata?.labels, node.metadata?.labels)) return [];
  const pods = daemonsOn(workloads, node).filter((pod) => isOwnedBy(pod, "DaemonSet"));
  // A pod's own affinity is replaced by its Node's name.
  const daemonSets = await Promise.all(pods.map((pod) => workloads.daemonSetOf(pod)));
  return pods.filter((_, index) => {
    const spec = daemonSets[index]?.spec?.template.spec;
    return !targetsNode(spec, bare) && !targetsNode(spec, strip(replacement));
  });
}
