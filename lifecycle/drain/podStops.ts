import type { V1Pod } from "@kubernetes/client-node";
import { podId } from "./moves.js";

export interface Stop {
  pod: string;
  /** When it began to terminate. */
  at: number;
  /** When it last changed, or was removed. */
  seenAt: number;
}

/** The Ready pods that a run has seen stop, whoever stopped them. */
export class PodStops {
  private readonly byWorkload = new Map<string, Map<string, Stop>>();

  note(workload: string, pod: V1Pod, wasReady: boolean, now: number): void {
    const stops = this.byWorkload.get(workload) ?? new Map<string, Stop>();
    const id = podId(pod);
    const at = stops.get(id)?.at ?? (wasReady ? now : undefined);
    if (at !== undefined) this.byWorkload.set(workload, stops.set(id, { pod: id, at, seenAt: now }));
  }

  /** The earliest first. */
  of(workload: string): Stop[] {
    return [...(this.byWorkload.get(workload)?.values() ?? [])];
  }
}
