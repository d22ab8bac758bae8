import type { V1Node, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import type { Clock } from "../../support/clock.js";
import type { Log } from "../../support/log.js";
import type { DrainSpec, NoRoomPolicy } from "../model/spec.js";
import type { Disruptions } from "./disruptions.js";
import type { Move } from "./moves.js";
import type { Workloads } from "./workloads.js";

/** What following successors needs. */
export interface SuccessorScope {
  clock: Clock;
  signal: AbortSignal;
  spec: DrainSpec;
  workloads: Workloads;
  /** Absent when `drain.awaitWorkloads` is off. */
  disruptions?: Disruptions;
  /** The same text for Nodes of this pool that run the same template and version. Nothing for other Nodes. */
  templateOf(nodeName: string): string | undefined;
  /** Whether the successor has found room elsewhere, so that `size: 0` is no excuse if it does not start. */
  startsOutsidePool(move: Move): boolean;
  hasNode(name: string): boolean;
  isNodeUnreachable: (name: string) => boolean;
  onNoRoom(moves: Move[]): NoRoomPolicy;
  /** Throws if the step should be called off. */
  checkpoint(): void;
  onProgress(status: string): void;
}

export interface DrainScope extends SuccessorScope {
  api: KubeApi;
  log: Log;
  owner: string;
  nodeName: string;
  startedAt: number;
  /** When the process last woke from being suspended. */
  resumedAt(): number;
  /** False while what the watches and earlier lists have shown may be out of date. */
  isFresh(): boolean;
  /** Whether the user asked for the pool's room to go: by `size: 0`, a destroy, or the delete of the last pool. */
  removesAllCapacity: boolean;
  /** Whether no machine is added first, so that its pods may have room only after the drain. */
  leavesPoolShort: boolean;
  /** Whether the platform is about to take the machine. */
  isUrgent: boolean;
  /** The Node as it is now. */
  node(): V1Node | undefined;
  /** Whether it is unreachable in an outage that may be about to end, so that its pods are not down for good. */
  mayReconnect(): boolean;
  onNodeChange(listener: () => void): () => void;
  /** Ends the Node's count as an empty domain in the topology spreads that refuse these pods. */
  makeWayFor(pods: V1Pod[]): void;
  /** Whether the pod can run on this Node only. */
  isBound(pod: V1Pod): boolean;
  /** Whether what follows the drain does the pod no harm. */
  mayStay(pod: V1Pod): boolean;
  /** Whether a Node has only just been uncordoned, so that the scheduler may yet place the pods that it has refused. */
  mayHaveNewRoom(): boolean;
  /** Asks to be the one drain that exceeds `drain.maxUnavailable` for lack of room. */
  mayExceedLimit(): boolean;
  /** True when no worker is left that pods could move to, so that no budget can ever be met. */
  noWorkersRemain(): boolean;
}
