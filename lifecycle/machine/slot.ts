// The wait for a slot in `rollout.budget`.
import type { V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { anySignal } from "../../support/concurrency.js";
import { type Budget, disruptionsAllowed } from "../drain/budgets.js";
import { workloadOf } from "../drain/controllers.js";
import { evictIfDown } from "../drain/downPods.js";
import { drainFacts } from "../drain/verdicts.js";
import { isOpen } from "../drain/moves.js";
import { isPodReady, judgePod } from "../drain/podRules.js";
import { hasRestarted, hasStoppedContainer } from "../drain/podStatus.js";
import { isStuckAndSpare, laterReplicas } from "../drain/stuckPods.js";
import type { TrackedMachine } from "../model/machine.js";
import { stateOf } from "../model/nodeState.js";
import type { Step } from "../plan/types.js";
import type { DrainSlots } from "../state/locks.js";
import { factsOf, learnLocalVolumes } from "../state/poolState.js";
import { isBound, isDeferredNow, mayStayThrough, successorScope } from "./drainScope.js";
import type { Run } from "./rolloutState.js";
import { giveWayToInterruption, setStatus } from "./steps.js";

const LOOK_EVERY_MS = 10_000;

export async function takeSlot(run: Run, machine: TrackedMachine, step: Step, slots: DrainSlots) {
  const { config, services, rollout } = run;
  setStatus(rollout, machine, `waiting for a free slot in rollout.budget ${config.spec.rollout.budget?.name}`);
  const taken = new AbortController();
  const signal = anySignal(rollout.halted, taken.signal);
  const unblock = async (): Promise<never> => {
    // The Node is still open, so a pod may come back to it. To evict that one too would not help.
    const tried = new Set<string>();
    for (;;) {
      await sleep(services.clock, LOOK_EVERY_MS, signal);
      giveWayToInterruption(machine, step.cause);
      const pods = await blockingPods(run, machine, step);
      for (const pod of pods.filter((pod) => !tried.has(workloadOf(pod) ?? ""))) {
        if (await evictIfDown(services.api, await successorScope(run, signal), pod)) tried.add(workloadOf(pod) ?? "");
      }
    }
  };
  machine.activity.awaitsSlot = true;
  const taking = slots.take(taken.signal);
  try {
    return await Promise.race([taking, unblock()]);
  } catch (error) {
    // A request for the slot may still be under way.
    rollout.background.add(taking.then(({ release }) => release()).catch(() => {}));
    throw error;
  } finally {
    machine.activity.awaitsSlot = false;
    taken.abort(new Error("the wait for a slot has ended"));
  }
}

/**
 * The slot's holder may wait for a pod that crashes on a waiting Node: it uses up a budget, comes earlier in a
 * StatefulSet, or was evicted earlier.
 */
async function blockingPods(run: Run, machine: TrackedMachine, step: Step): Promise<V1Pod[]> {
  const { config, services, state, rollout } = run;
  const { node } = machine.observed;
  if (!node || !isReady(node) || factsOf(run, machine).handsOff || isDeferredNow(run, machine, step)) return [];
  const workloads = await state.workloads();
  const crashes = (pod: V1Pod) => !isPodReady(pod) && hasRestarted(pod) && hasStoppedContainer(pod);
  if (!workloads.podsOn(nameOf(node)).some(crashes)) return [];
  await learnLocalVolumes(state, [machine]);
  const facts = drainFacts(node, config.spec.drain, workloads, services.clock.now());
  const draining = state.nodes
    .all()
    .filter((other) => other.spec?.unschedulable && stateOf(other).marks.includes("draining"))
    .flatMap((other) => workloads.podsOn(nameOf(other)));
  const holdsUpDrain = (budget: Budget) =>
    disruptionsAllowed(budget) === 0 && draining.some((pod) => workloads.budgetsOf(pod).includes(budget));
  const holdsUpLaterReplica = (pod: V1Pod) =>
    isStuckAndSpare(workloads, pod, services.clock.now(), config.spec.drain.timeout) &&
    laterReplicas(workloads, pod).some((other) => isPodReady(other) && draining.includes(other));
  const isSuccessor = (pod: V1Pod) =>
    rollout.openDisruptions?.movesOf(workloadOf(pod) ?? "").some((move) => isOpen(move) && move.successor === pod);
  const isBlocking = (pod: V1Pod) =>
    crashes(pod) &&
    judgePod(pod, facts).action === "evict" &&
    !isBound(run, machine, pod) &&
    !mayStayThrough(step.action, run, machine, pod) &&
    (isSuccessor(pod) || holdsUpLaterReplica(pod) || workloads.budgetsOf(pod).some(holdsUpDrain));
  return workloads.podsOn(nameOf(node)).filter(isBlocking);
}
