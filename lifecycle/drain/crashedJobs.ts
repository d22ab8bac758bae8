// A Job gives up on a pod that keeps crashing, and then wants no pod, just as if it had finished.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, uidOf } from "../../kube/kinds.js";
import type { Clock } from "../../support/clock.js";
import { isVirtualMachine, workloadOf } from "./controllers.js";
import { controllerOf, hasFailed, isFinished, isPodReady, isTerminating } from "./podRules.js";
import { cannotStart, FALTERING_MS, hasRestarted } from "./podStatus.js";
import type { Workloads } from "./workloads.js";

interface JobScope {
  workloads: Workloads;
  clock: Clock;
  isUntried: (nodeName: string) => boolean;
}

/**
 * Remembers the Jobs and virtual machines whose pods do not start on new Nodes. One that has worked there fails for
 * reasons of its own.
 */
export class CrashedJobs {
  private readonly crashed = new Map<string, V1Pod>();
  private readonly working = new Set<string>();

  constructor({ workloads, clock, isUntried }: JobScope, firstEvictionOf: (workload: string) => number) {
    workloads.pods.subscribe((pod, previous) => {
      const owner = pod?.spec?.nodeName ? controllerOf(pod) : undefined;
      const workload = pod && (owner?.kind === "Job" || isVirtualMachine(owner)) && workloadOf(pod);
      // Timestamps are in whole seconds.
      if (!workload || createdAt(pod) + 1000 <= firstEvictionOf(workload) || !isUntried(pod.spec?.nodeName ?? ""))
        return;
      if (previous && isPodReady(previous) && clock.now() - workloads.readySince(previous) >= FALTERING_MS)
        this.working.add(workload);
      if (isTerminating(pod)) return;
      if (isFinished(pod) && !hasFailed(pod)) this.working.add(workload);
      if (hasFailed(pod) || hasRestarted(pod) || cannotStart(pod)) this.crashed.set(workload, pod);
      else if (isPodReady(pod) && uidOf(pod) === uidOf(this.crashed.get(workload) ?? {})) this.crashed.delete(workload);
    });
  }

  crashOf(workload: string): V1Pod | undefined {
    return this.working.has(workload) ? undefined : this.crashed.get(workload);
  }
}
