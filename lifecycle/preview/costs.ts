import type { V1Pod, V1Service } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, Services } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import {
  type Controller,
  hasCustomController,
  readReplicas,
  topControllerOf,
  workloadName,
  workloadOf,
} from "../drain/controllers.js";
import {
  isDaemon,
  isPinned,
  isPodReady,
  isTerminating,
  runsToCompletion,
  scratchVolumes,
  toleratesCordon,
} from "../drain/podRules.js";
import type { Workloads } from "../drain/workloads.js";

export type Cost = "emptyDir" | "hostPath" | "singleReplica" | "job" | "pinned" | "notDrained";

export interface CostScope {
  workloads: Workloads;
  evicted: V1Pod[];
  /** The pods with `muster/drain=skip` on Nodes that are deleted. */
  skipped: V1Pod[];
  startsReplacementFirst: Set<V1Pod>;
  removedNodes: Set<string>;
  /** The pods whose template sets `nodeName`, as `namespace/name`. */
  namingNode: Set<string>;
  hasHostPathVolume: (pod: V1Pod) => boolean;
}

const isJob = (pod: V1Pod) => topControllerOf(pod)?.kind === "Job" || runsToCompletion(pod);

/** What stopping these pods costs even when every rule is kept: the pods that bear each kind of cost. */
export function costsOf(scope: CostScope): Record<Cost, string[]> {
  const { workloads, evicted, skipped } = scope;
  const losesNode = (pod: V1Pod) => scope.removedNodes.has(pod.spec?.nodeName ?? "");
  const isStranded = (pod: V1Pod) => (isPinned(pod) || scope.namingNode.has(keyOf(pod))) && losesNode(pod);
  const hasGap = (pod: V1Pod) => {
    const workload = workloadOf(pod);
    if (!workload || !isPodReady(pod) || isJob(pod) || isStranded(pod)) return false;
    if (scope.startsReplacementFirst.has(pod)) return false;
    return !workloads.podsOf(workload).some((other) => other !== pod && isPodReady(other) && !isTerminating(other));
  };
  const mayReturn = (pod: V1Pod) => !!workloadOf(pod) && toleratesCordon(pod) && losesNode(pod) && !isStranded(pod);
  const named = (applies: (pod: V1Pod) => boolean) => [...evicted, ...skipped].filter(applies).map(keyOf);
  return {
    emptyDir: named((pod) => scratchVolumes(pod).includes("emptyDir")),
    hostPath: named((pod) => scratchVolumes(pod).includes("hostPath") || scope.hasHostPathVolume(pod)),
    singleReplica: named(hasGap),
    job: named(isJob),
    pinned: named(isStranded),
    notDrained: [...evicted.filter(mayReturn), ...skipped].map(keyOf),
  };
}

/** The pods of operators that do not tell Muster how many they want, so that a late replacement is not waited for. */
export async function unfollowedAmong(api: KubeApi, evicted: V1Pod[]): Promise<V1Pod[]> {
  const operated = evicted.filter(
    (pod) => hasCustomController(pod) && isPodReady(pod) && !isJob(pod) && !isDaemon(pod),
  );
  const controllers = new Map(
    operated.flatMap((pod) => topControllerOf(pod) ?? []).map((it) => [workloadName(it), it]),
  );
  const unread = new Set<string | undefined>();
  const read = async ([name, controller]: [string, Controller]) => {
    // A drain asks again after such a failure, so it is no reason to fail the preview.
    const replicas = await readReplicas(api.with({ retryTimeoutMs: 0 }), controller).catch(() => undefined);
    if (typeof replicas === "string") unread.add(name);
  };
  await Promise.all([...controllers].map(read));
  return operated.filter((pod) => unread.has(workloadOf(pod)));
}

/** The Services whose load balancers send requests to Nodes, and take a while to notice that one is excluded. */
export async function servicesOnNodePorts(api: KubeApi): Promise<string[]> {
  const usesNodes = ({ spec, status }: V1Service) =>
    spec?.type === "LoadBalancer" &&
    spec.ports?.some(({ nodePort }) => nodePort) &&
    status?.loadBalancer?.ingress?.length;
  return (await api.list(Services, {}).catch(ignoring(403)))?.items.filter(usesNodes).map(keyOf) ?? [];
}
