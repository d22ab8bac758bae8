import type { V1Pod } from "@kubernetes/client-node";
import { uidOf } from "../../kube/kinds.js";
import { workloadOf } from "./controllers.js";
import { isPinned, toleratesCordon } from "./podRules.js";

/**
 * Some pods come back to a cordoned Node: they tolerate the cordon, or their controller sets the Node's name itself.
 * They are evicted after all others, and what replaces them on the same Node is left there.
 */
export class ReturningPods {
  private present = new Set<string>();
  /** Workloads with a pod among those that were here when the Node was cordoned. */
  private residents = new Set<string | undefined>();
  private readonly evictedLast = new Set<string | undefined>();

  /** Call with the pods of the Node each time that it has been cordoned. */
  noteCordon(pods: V1Pod[]): void {
    this.present = new Set(pods.map(uidOf));
    this.residents = new Set(pods.map(workloadOf));
    this.evictedLast.clear();
  }

  goesLast(pod: V1Pod): boolean {
    return (
      toleratesCordon(pod) || isPinned(pod) || (!this.present.has(uidOf(pod)) && this.residents.has(workloadOf(pod)))
    );
  }

  /** Call with the pods that are left once only those that go last are. */
  noteLast(pods: V1Pod[]): void {
    for (const pod of pods) {
      this.present.add(uidOf(pod));
      this.evictedLast.add(workloadOf(pod));
    }
  }

  hasReturned(pod: V1Pod): boolean {
    const workload = workloadOf(pod);
    return workload !== undefined && !this.present.has(uidOf(pod)) && this.evictedLast.has(workload);
  }
}
