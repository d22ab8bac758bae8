// A Job gives up on a pod that keeps crashing, and then wants no pod, just as if it had finished.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt } from "../../kube/kinds.js";
import type { Clock } from "../../support/clock.js";
import { workloadOf } from "./controllers.js";
import { hasFailed, isPodReady, isTerminating, runsToCompletion } from "./podRules.js";
import { FALTERING_MS, hasRestarted } from "./podStatus.js";
import type { Workloads } from "./workloads.js";

/** Remembers the Jobs whose new pods crash as they start. One that has worked for a while fails for reasons of its own. */
export class CrashedJobs {
  private readonly crashed = new Map<string, V1Pod>();
  private readonly working = new Set<string>();

  constructor(workloads: Workloads, clock: Clock, firstEvictionOf: (workload: string) => number) {
    workloads.pods.subscribe((pod, previous) => {
      const workload = pod && runsToCompletion(pod) && workloadOf(pod);
      // Timestamps are in whole seconds.
      if (!workload || createdAt(pod) + 1000 <= firstEvictionOf(workload)) return;
      if (previous && isPodReady(previous) && clock.now() - workloads.readySince(previous) >= FALTERING_MS)
        this.working.add(workload);
      if (!isTerminating(pod) && (hasFailed(pod) || hasRestarted(pod))) this.crashed.set(workload, pod);
    });
  }

  crashOf(workload: string): V1Pod | undefined {
    return this.working.has(workload) ? undefined : this.crashed.get(workload);
  }
}
