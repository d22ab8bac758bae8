// Brings back the moved pods that do not start outside the pool.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { sleep } from "../../support/clock.js";
import { evictIfDown } from "../drain/downPods.js";
import { type Move } from "../drain/moves.js";
import { isStuckSuccessor } from "../drain/pacing.js";
import { hasRestarted } from "../drain/podStatus.js";
import type { SuccessorScope } from "../drain/scope.js";
import { successorScope } from "../machine/drainScope.js";
import type { Run } from "../machine/rolloutState.js";
import { removesAllCapacity } from "../model/config.js";

const MOST_RECALLS = 5;
const RECALL_EVERY_MS = 6000;

export async function sendBack(api: KubeApi, scope: SuccessorScope, pod: V1Pod): Promise<void> {
  if (!isStuckSuccessor(scope, pod, scope.workloads.budgetsOf(pod))) await evictIfDown(api, scope, pod);
  else await api.delete(Pods, refOf(pod), { uid: uidOf(pod) }).catch(ignoring(409));
}

/** The moves whose successor does not start on a Node outside the pool. */
export function strayMoves({ config, services, state, rollout }: Run, recalled = new Set<string>()): Move[] {
  const isDelete = config.purpose === "delete";
  if (services.signal.aborted || (isDelete && removesAllCapacity(config)) || state.machines.serving().length === 0)
    return [];
  const longAgo = services.clock.now() - config.spec.drain.timeout / 2;
  const isStray = ({ state: stage, successor, eviction }: Move) => {
    if (stage !== "starting" || !successor || eviction.bound || eviction.at > longAgo) return false;
    const hasFailed = isDelete || hasRestarted(successor) || recalled.has(eviction.pod);
    return hasFailed && !state.machines.onNodeNamed(successor.spec?.nodeName);
  };
  return rollout.openDisruptions?.ownMoves().filter(isStray) ?? [];
}

/** Another pool's Nodes cannot be tainted, so a pod may need a few tries to land on an old one. */
export async function recallStrayPods(run: Run): Promise<void> {
  const { api, clock, signal } = run.services;
  const recalled = new Set<string>();
  for (let attempt = 0; attempt < MOST_RECALLS; attempt++) {
    const strays = strayMoves(run, recalled);
    if (strays.length === 0) return;
    const scope = await successorScope(run, signal);
    for (const { eviction, successor } of strays) {
      recalled.add(eviction.pod);
      if (successor) await sendBack(api, scope, successor);
    }
    // A StatefulSet makes the next pod only once this one has stopped.
    const isStopping = ({ eviction, state }: Move) => recalled.has(eviction.pod) && state === "absent";
    const until = clock.now() + timeToStop(scope, strays);
    do await sleep(clock, RECALL_EVERY_MS, signal);
    while (clock.now() < until && scope.disruptions?.ownMoves().some(isStopping));
  }
}

export function timeToStop({ spec }: SuccessorScope, moves: Move[]): number {
  const seconds = moves.map(({ successor }) =>
    successor?.spec?.nodeName ? (successor.spec.terminationGracePeriodSeconds ?? 30) : 0,
  );
  return Math.min(spec.timeout, Math.max(...seconds) * 1000);
}
