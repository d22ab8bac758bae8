// An unreachable host may be dead, or partitioned with its pods still running. Only a person can tell which.
import type { V1Node } from "@kubernetes/client-node";
import { connect, type KubeApi } from "../../kube/api.js";
import { Leases, nameOf, Nodes, timeOf } from "../../kube/kinds.js";
import { loadKubeconfig } from "../../kube/kubeconfig.js";
import { hasStatus } from "../../kube/transport.js";
import { pause } from "../cloud/waiting.js";

const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
/** A kubelet renews its Lease every ten seconds. */
const LONGEST_SILENCE_MS = 15_000;
const LOOK_EVERY_MS = 1000;

/** Whether Kubernetes has heard from the kubelet lately, be it Ready or not. */
export function isReporting(node: V1Node | undefined): boolean {
  return node?.status?.conditions?.some(({ type, status }) => type === "Ready" && status !== "Unknown") ?? false;
}

/** Whether someone has said that the host is off: by Kubernetes' own taint, or by name where there is no Node. */
export function isDeclaredDead(machine: string, node: V1Node | undefined): boolean {
  const named = process.env.MUSTER_ABANDON_HOSTS?.split(/[\s,]+/).includes(machine);
  return named || (node?.spec?.taints?.some(({ key }) => key === OUT_OF_SERVICE) ?? false);
}

export function howToDeclareDead(machine: string, node: V1Node | undefined): string {
  const how = node
    ? `\`kubectl taint node ${nameOf(node)} ${OUT_OF_SERVICE}=nodeshutdown:NoExecute\` and then pulumi again`
    : `again with MUSTER_ABANDON_HOSTS=${machine}`;
  return `It may still be running. Make it reachable, or make sure that it is off and run ${how}`;
}

/** Why a host that SSH does not reach cannot be removed without a reset, if it cannot. The cluster may be gone. */
export async function whyNotAbandoned(
  kubeconfig: string,
  { name, owner }: { name: string; owner: string },
  signal: AbortSignal,
): Promise<string | undefined> {
  const api = kubeconfig ? connect(loadKubeconfig({ kubeconfig }), { signal }) : undefined;
  try {
    const labelSelector = `muster/pool=${owner},muster/machine=${name}`;
    const node = (await api?.list(Nodes, { labelSelector }))?.items[0];
    if (!isDeclaredDead(name, node)) return howToDeclareDead(name, node);
    return api && node && isReporting(node) ? await whyAlive(api, node, signal) : undefined;
  } finally {
    api?.close();
  }
}

/** Kubernetes takes most of a minute to notice a dead kubelet. Its Lease shows it sooner. */
async function whyAlive(api: KubeApi, node: V1Node, signal: AbortSignal): Promise<string | undefined> {
  const lastHeard = async () =>
    timeOf((await api.get(Leases, { namespace: "kube-node-lease", name: nameOf(node) }))?.spec?.renewTime);
  try {
    const before = await lastHeard();
    for (let waited = 0; waited < LONGEST_SILENCE_MS; waited += LOOK_EVERY_MS) {
      await pause(LOOK_EVERY_MS, signal);
      if ((await lastHeard()) === before) continue;
      return "Its kubelet is alive, so it has to be reset: make it reachable, or switch it off";
    }
    return undefined;
  } catch (error) {
    if (!hasStatus(error, 403)) throw error;
    return (
      `Its Node's Ready condition is not Unknown yet, so its kubelet may be alive. Run ` +
      `again once it is, or grant get on leases in the namespace kube-node-lease`
    );
  }
}
