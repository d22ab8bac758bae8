import type { V1Pod } from "@kubernetes/client-node";
import { serviceSelects } from "../drain/budgets.js";
import { workloadOf } from "../drain/controllers.js";
import { isPerNode, isPodReady, isTerminating } from "../drain/podRules.js";
import { hasProbe, hasProbedSidecar } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { PoolSpec } from "../model/spec.js";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, Services } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { minorsAhead } from "../../support/versions.js";

/** An older kubelet forgets its probes' results when it restarts, and reports those pods as not Ready for a moment. */
export const forgetsReadiness = (version: string): boolean => minorsAhead(version, "1.35") < 0;

type PodTest = (pod: V1Pod) => boolean;

/**
 * Which pods a restart may mark as not Ready, if any. RKE2 pulls images before it starts the new kubelet. That can
 * outlast the Node's grace period, and the control plane then marks all of them.
 */
export function podsHitByRestart({ version, join }: Pick<PoolSpec, "version" | "join">): PodTest | undefined {
  if (join?.rke2) return () => true;
  return forgetsReadiness(version) ? (pod) => hasProbe(pod) || hasProbedSidecar(pod) : undefined;
}

/** A Service, and the Nodes of its Ready pods. */
export interface Endpoints {
  name: string;
  nodes: Set<string | undefined>;
}

const serves = (pod: V1Pod) => isPodReady(pod) && !isTerminating(pod);

/** The Services with a pod on this Node whose readiness a restart of its kubelet would reset, and that a drain can move. */
export async function endpointsAtRisk(
  api: KubeApi,
  workloads: Workloads,
  nodeName: string,
  isHit: PodTest,
): Promise<Endpoints[]> {
  const hit = workloads
    .podsOn(nodeName)
    .filter((pod) => serves(pod) && isHit(pod) && workloadOf(pod) && !isPerNode(pod));
  // Any other pod stays Ready wherever it is.
  const nodesOf = (pods: V1Pod[]) =>
    new Set(pods.filter(serves).map((pod) => (isHit(pod) ? pod.spec?.nodeName : undefined)));
  const found: Endpoints[] = [];
  for (const [namespace, pods] of Map.groupBy(hit, (pod) => pod.metadata?.namespace)) {
    const services = await api.list(Services, { namespace }).catch(ignoring(403));
    for (const name of services ? [] : new Set(pods.flatMap((pod) => workloadOf(pod) ?? []))) {
      const unknown = `a Service of ${name}, if it has one (Muster lacks the permission to list services)`;
      found.push({ name: unknown, nodes: nodesOf(workloads.podsOf(name)) });
    }
    for (const service of services?.items ?? []) {
      const isSelected = (pod: V1Pod) => serviceSelects(service, pod);
      if (service.spec?.publishNotReadyAddresses || !pods.some(isSelected)) continue;
      found.push({ name: `Service ${keyOf(service)}`, nodes: nodesOf(workloads.pods.all().filter(isSelected)) });
    }
  }
  return found;
}

/** Those that would have no endpoint while the kubelets of these Nodes restart. */
export function confinedTo(endpoints: Endpoints[], nodeNames: Iterable<string>): string[] {
  const restarting = new Set<string | undefined>(nodeNames);
  return endpoints.filter(({ nodes }) => [...nodes].every((node) => restarting.has(node))).map(({ name }) => name);
}
