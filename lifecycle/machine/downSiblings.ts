// Where no new Node comes first, a cordon can keep a pod that the drain waits for from its only room.
import type { V1Pod } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { keyOf } from "../../kube/kinds.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { drainFacts } from "../drain/verdicts.js";
import { isOpen, type Move } from "../drain/moves.js";
import { OrderedPods } from "../drain/orderedPods.js";
import { isOwnedBy, isPodReady, judgePod } from "../drain/podRules.js";
import { describeDown } from "../drain/successors.js";
import { removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { type Cause, isProgramCause, isRenewal } from "../plan/types.js";
import { learnLocalVolumes, wantedOf } from "../state/poolState.js";
import { isBound, successorScope } from "./drainScope.js";
import type { Run } from "./rolloutState.js";
import { evictStuckSiblings } from "./stuckSiblings.js";

const POLL_MS = 500;

/** Waits, with the Node still open, for the replicas that lost their volume or come earlier in a StatefulSet. */
export async function awaitDownSiblings(
  run: Run,
  machine: TrackedMachine,
  nodeName: string,
  cause: Cause,
): Promise<void> {
  if (removesAllCapacity(run.config)) return;
  if (!isProgramCause(cause) && !isRenewal(cause)) return;
  const scope = await successorScope(run, run.rollout.halted, machine);
  const { clock, signal, spec, workloads, disruptions } = scope;
  const ordered = new OrderedPods({ ...scope, removesAllCapacity: false });
  // Only this `ordered` knows the revision of an evicted replica until it is made again.
  const hasEvicted = await evictStuckSiblings(run, machine, cause, scope, ordered);
  const followsNewNode = machine.activity.action === "delete" && wantedOf(run, run.rollout).surge > 0;
  if (!disruptions || spec.force || (!hasEvicted && (followsNewNode || !isProgramCause(cause)))) return;
  const isLost = (move: Move) => isOpen(move) && move.eviction.bound && !scope.hasNode(move.eviction.node);
  // The drain moves a pod that is down on this Node, which may be what brings it back.
  const down = workloads.podsOn(nodeName).filter((pod) => !isPodReady(pod) && isOwnedBy(pod, "StatefulSet"));
  if (down.length > 0) await learnLocalVolumes(run.state, [machine]);
  const helped = new Set(down.filter((pod) => !isBound(run, machine, pod)).map(workloadOf));
  const whyHeld = async (pod: V1Pod) => {
    const workload = workloadOf(pod) ?? "";
    if (helped.has(workload) || !isPodReady(pod)) return undefined;
    const isPaced = disruptions.movesOf(workload).some(isLost) && workloads.budgetsOf(pod).length === 0;
    if (isPaced && disruptions.isAtLimit(pod)) return "another replica has lost its local volume";
    return ordered.whyNotRecreated(pod);
  };

  let known = "";
  for (const until = clock.now() + spec.timeout; ; await sleep(clock, POLL_MS, signal)) {
    const facts = drainFacts(machine.observed.node, spec, workloads, clock.now());
    const here = workloads.podsOn(nodeName).filter((pod) => judgePod(pod, facts).action === "evict");
    const reasons: string[] = [];
    for (const pod of here) {
      const reason = await whyHeld(pod);
      if (reason) reasons.push(`${keyOf(pod)}: ${reason}`, ...describeDown(scope, workloadOf(pod) ?? ""));
    }
    if (reasons.length === 0) return;
    // Another pool may have moved that pod since this run last read or wrote the evictions.
    if (reasons.join() !== known) await (await run.rollout.evictionStore()).read(run.services.api.with({ signal }));
    known = reasons.join();
    if (clock.now() >= until) {
      const lines = abridged([...new Set(reasons)], 10, "\n  ");
      throw new Error(`its pods could not be evicted within ${formatDuration(spec.timeout)}\n  ${lines}\n`);
    }
    scope.onProgress(`waiting to drain ${machine.name}: ${reasons[0]}`);
  }
}
