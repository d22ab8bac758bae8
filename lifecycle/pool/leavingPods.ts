// Where the limits make machines go before any is made, their pods decide the order.
import type { V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { disruptionsAllowed } from "../drain/budgets.js";
import { workloadOf } from "../drain/controllers.js";
import { beganBefore, isOpen, type Move } from "../drain/moves.js";
import { isDaemon, isFinished, isOwnedBy, isPodReady } from "../drain/podRules.js";
import { hasRestarted } from "../drain/podStatus.js";
import { isStuckAndSpare, laterReplicas } from "../drain/stuckPods.js";
import type { Workloads } from "../drain/workloads.js";
import type { Run } from "../machine/rolloutState.js";
import { isAbandoned } from "../plan/order.js";
import type { MachineFacts, Wanted } from "../plan/types.js";

/** Sets `isEmpty`, `awaitsPods`, `holdsUpDrains` and `followsDownReplica` on the machines that they are to rank. */
export function notePods(
  run: Run,
  machines: MachineFacts[],
  { surge, inPlace, canaryPassed }: Wanted,
  workloads: Workloads | undefined,
): void {
  const podsOf = ({ name }: MachineFacts) => {
    const node = run.state.machines.get(name)?.observed.node;
    return node && workloads?.podsOn(nameOf(node)).filter((pod) => !isDaemon(pod) && !isFinished(pod));
  };
  const outdated = machines.filter(({ outdated }) => outdated);
  const abandoned = outdated.filter(isAbandoned);
  const mustMakeRoom = !inPlace && (surge === 0 || (abandoned.length > 0 && !canaryPassed));
  // The Ready pods of an abandoned machine would follow their siblings there.
  const crashOnOlder = () => {
    const running = abandoned.flatMap((machine) => podsOf(machine)?.filter(isPodReady) ?? []);
    const names = new Set(running.flatMap((pod) => workloadOf(pod) ?? []));
    const older = outdated.flatMap((machine) => (!isAbandoned(machine) && podsOf(machine)) || []);
    return older.some((pod) => !isPodReady(pod) && hasRestarted(pod) && names.has(workloadOf(pod) ?? ""));
  };
  // Pods that an abandoned rollout has left down are helped only when its machines go.
  const mayStay = () =>
    (abandoned.every((machine) => podsOf(machine)?.every(isPodReady)) || crashOnOlder()) &&
    !(abandoned.length > 0 && run.rollout.openDisruptions?.ownMoves().some(isOpen));
  for (const machine of mustMakeRoom && mayStay() ? outdated : abandoned) {
    machine.isEmpty = podsOf(machine)?.length === 0;
    if (machine.isEmpty || isAbandoned(machine)) machine.awaitsPods = movesFrom(run, machine.name).some(isOpen);
  }
  const holding = machinesThatHoldUp(run);
  const waiting = machinesThatWait(run);
  for (const machine of machines) {
    machine.holdsUpDrains = holding.has(machine.name);
    machine.followsDownReplica = waiting.has(machine.name);
  }
}

function machinesThatWait({ state: { podsForShrink: workloads, machines } }: Run): Set<string | undefined> {
  const pods = workloads?.unreadyPods().flatMap((pod) => laterReplicas(workloads, pod)) ?? [];
  return new Set(pods.map((pod) => machines.onNodeNamed(pod.spec?.nodeName)?.name));
}

/** A stuck pod may have nowhere to go until its own Node is replaced, as with a zonal disk or without surge. */
function machinesThatHoldUp({ state, services, config, rollout }: Run): Set<string | undefined> {
  const workloads = rollout.watchedPods ?? state.podsForShrink;
  if (!workloads) return new Set();
  const holdsUpSiblings = (pod: V1Pod) =>
    isStuckAndSpare(workloads, pod, services.clock.now(), config.spec.drain.timeout) &&
    (isOwnedBy(pod, "StatefulSet") ||
      workloads.budgetsSelecting(pod).some((budget) => disruptionsAllowed(budget) === 0));
  const pods = workloads.unreadyPods().filter(holdsUpSiblings);
  return new Set(pods.map((pod) => state.machines.onNodeNamed(pod.spec?.nodeName)?.name));
}

function movesFrom({ state, rollout }: Run, name: string): Move[] {
  const machine = state.machines.get(name);
  if (!machine?.observed.node) return [];
  const moves = rollout.openDisruptions?.movesFrom(nameOf(machine.observed.node)) ?? [];
  return moves.filter((move) => !beganBefore(move, machine.stored));
}
