import type { V1Pod } from "@kubernetes/client-node";
import { keyOf } from "../../kube/kinds.js";
import { abridged } from "../../support/log.js";
import type { DrainSpec } from "../model/spec.js";
import { topControllerOf, workloadName } from "./controllers.js";
import { isFinished, isPinned, isPodReady, isTerminating, scratchVolumes } from "./podRules.js";
import type { Workloads } from "./workloads.js";

const MOST_NAMED = 10;

/** What evicting these pods costs even when every rule is kept, a sentence for each kind of cost. */
export function describeCosts(
  workloads: Workloads,
  evicted: V1Pod[],
  spec: DrainSpec,
  removedNodes: Set<string>,
): string[] {
  const running = evicted.filter((pod) => !isFinished(pod));
  const isJob = (pod: V1Pod) => topControllerOf(pod)?.kind === "Job";
  const isStranded = (pod: V1Pod) => isPinned(pod) && removedNodes.has(pod.spec?.nodeName ?? "");
  const hasGap = (pod: V1Pod) => {
    const controller = topControllerOf(pod);
    if (!controller || !isPodReady(pod) || isJob(pod) || isStranded(pod)) return false;
    const hasClaim = pod.spec?.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim);
    if (spec.startReplacementFirst && controller.kind === "Deployment" && !hasClaim) return false;
    return !workloads
      .podsOf(workloadName(controller))
      .some((other) => other !== pod && isPodReady(other) && !isTerminating(other));
  };
  const costs: [string, (pod: V1Pod) => boolean][] = [
    ["These pods lose their emptyDir data", (pod) => scratchVolumes(pod).includes("emptyDir")],
    ["These pods leave their hostPath data behind", (pod) => scratchVolumes(pod).includes("hostPath")],
    ["These pods are a single replica, so their workload is down until the new pod is Ready", hasGap],
    ["These pods of running Jobs are interrupted, which counts against their backoffLimit", isJob],
    ["These pods select a Node that is deleted, so they stay Pending", isStranded],
  ];
  return costs.flatMap(([sentence, applies]) => {
    const names = running.filter(applies).map(keyOf);
    return names.length > 0 ? [`${sentence}: ${abridged(names, MOST_NAMED)}.`] : [];
  });
}
