// After a failure, brings the pods that do not run on the new machines back to the old Nodes.
import type { V1Pod } from "@kubernetes/client-node";
import { createdAt, nameOf } from "../../kube/kinds.js";
import { workloadOf } from "../drain/controllers.js";
import { evictIfDown } from "../drain/downPods.js";
import { isOpen, lacksRoom, type Move } from "../drain/moves.js";
import { judgePod, runsToCompletion } from "../drain/podRules.js";
import { isStuck } from "../drain/podStatus.js";
import type { SuccessorScope } from "../drain/scope.js";
import { awaitSuccessors } from "../drain/successors.js";
import { drainFacts } from "../drain/verdicts.js";
import { deleteMachine } from "../machine/delete.js";
import { successorScope } from "../machine/drainScope.js";
import { markNode } from "../machine/node.js";
import type { Run } from "../machine/rolloutState.js";
import { type TrackedMachine, zoneOf } from "../model/machine.js";
import { chooseWithdrawn } from "../plan/afterFailure.js";
import { stepFor } from "../plan/desiredSteps.js";
import { targetOf, templateName } from "../plan/stableTemplate.js";
import { isRenewal } from "../plan/types.js";
import { aboveShare } from "../plan/zones.js";
import { factsOf, sizeOfPool, wantedOf } from "../state/poolState.js";
import { sendBack, timeToStop } from "./strayPods.js";

const RETURN_TIMEOUT_MS = 30_000;

/** Whether this run has drained a working machine for another of the same settings. */
export const hasRenewed = ({ rollout }: Run): boolean => [...rollout.drainedFor.values()].some(isRenewal);

/** A killed run's take-over counts too, even if the program no longer asks for it. */
function takesOver({ state, rollout }: Run): boolean {
  const isForeign = (name: string) => {
    const machine = state.machines.onNodeNamed(name);
    return machine ? !!machine.isForeign : !!state.nodes.get(name);
  };
  const isTaken = (move: Move) => isOpen(move) && isForeign(move.eviction.node);
  return !!rollout.poolServes || !!rollout.openDisruptions?.ownMoves().some(isTaken);
}

/** The moves that have had time enough to show that the new machines cannot run them. */
export function stuckMoves(run: Run): Move[] {
  const { config, services, state, rollout } = run;
  if (services.signal.aborted || config.purpose === "delete") return [];
  const isReplacing =
    hasRenewed(run) || (config.purpose === "update" && (state.record.data.rollingOut || takesOver(run)));
  const newest = new Set(suspectMachines(run).filter(({ stored }) => isReplacing || stored.renews));
  const isHeldUp = (move: Move) =>
    (isReplacing && lacksRoom([move])) ||
    ((move.state === "starting" || !!move.failed) && !!hostAmong(run, newest, move));
  const longAgo = services.clock.now() - config.spec.drain.timeout / 2;
  const { openDisruptions } = rollout;
  // What an earlier run moved may have run well, and been made again only just now.
  const isFresh = ({ state: stage, successor, failed }: Move) =>
    stage === "starting" && !failed && !!successor && createdAt(successor) > longAgo;
  const isYoung = (openDisruptions?.tracker.startedAt ?? 0) > longAgo;
  const hasHadTime = (move: Move) => move.eviction.at <= longAgo && !(isYoung && isFresh(move));
  return openDisruptions?.ownMoves().filter((move) => hasHadTime(move) && isHeldUp(move)) ?? [];
}

/** The machines that are new to the moved pods. In a take-over that is all of the pool's. */
function suspectMachines(run: Run): TrackedMachine[] {
  const areAllNew = takesOver(run);
  const isNew = ({ stored }: TrackedMachine) => areAllNew || stored.staged || stored.renews;
  return run.state.machines.serving().filter((machine) => isNew(machine) && !factsOf(run, machine).outdated);
}

function hostAmong(
  { state }: Run,
  machines: Set<TrackedMachine>,
  { successor, failed }: Move,
): TrackedMachine | undefined {
  const host = state.machines.onNodeNamed(successor?.spec?.nodeName ?? failed?.spec?.nodeName);
  return host?.stored.phase === "serving" && machines.has(host) ? host : undefined;
}

/** The pods that were created during this run, do not start on this machine, and that a drain would evict. */
function latecomersStuckOn(scope: SuccessorScope, { observed: { node } }: TrackedMachine): V1Pod[] {
  const { workloads, disruptions, spec, clock } = scope;
  const facts = drainFacts(node, spec, workloads, clock.now());
  return workloads
    .podsOn(nameOf(node ?? {}))
    .filter(
      (pod) =>
        createdAt(pod) >= (disruptions?.tracker.startedAt ?? Infinity) && !!workloadOf(pod) && !runsToCompletion(pod),
    )
    .filter((pod) => isStuck(pod, clock.now(), spec.timeout / 2) && judgePod(pod, facts).action === "evict");
}

/** With the old Nodes uncordoned, sends the stuck pods back to them and deletes the surge machines. */
export async function withdrawCanary(failed: Run, stuck: Move[]): Promise<void> {
  const {
    services: { api, signal, log },
    state,
  } = failed;
  // Its other members stay the run's own, which change.
  const rollout = Object.assign(Object.create(failed.rollout) as Run["rollout"], { halted: signal, slots: undefined });
  const run = { ...failed, rollout };
  // A repair from the stable template must not make the target's failure forgotten.
  if (!run.config.buildsStable || !state.record.data.failedCanary)
    state.record.data.failedCanary = templateName(targetOf(run));
  await state.record.save(api);
  const serving = state.machines.serving();
  const newest = suspectMachines(run).reverse();
  const suspects = new Set(newest);
  const newHostOf = (move: Move) => hostAmong(run, suspects, move);
  const hosts = stuck.flatMap((move) => newHostOf(move) ?? []);
  // Pods that were down before the first new machine was requested will not be helped by its removal.
  const isToBlame = stuck.some(({ eviction }) => newest.some(({ stored }) => stored.requestedAt <= eviction.at));
  const misplaced = aboveShare(newest, zoneOf, wantedOf(run).spread?.shares);
  const surplus = chooseWithdrawn(isToBlame ? serving.length - sizeOfPool(run) : 0, [...hosts, ...misplaced], newest);
  await Promise.all(newest.map((machine) => markNode(run, machine, { avoided: true })));

  const scope = await successorScope(run, signal);
  for (const move of stuck) {
    const host = newHostOf(move);
    const pod = move.successor;
    if (pod && host && !surplus.includes(host)) await sendBack(api, scope, pod);
  }
  // The rollout has steered the pods of a scale-up or a release to the new machines too.
  for (const machine of hosts.length > 0 ? newest.filter((one) => !surplus.includes(one)) : []) {
    for (const pod of latecomersStuckOn(scope, machine)) await evictIfDown(api, scope, pod);
  }
  const deletions = surplus.map(async (machine) => {
    const step = stepFor(
      factsOf(run, machine),
      "delete",
      "failedCanary",
      "evicted pods do not run on the new machines",
    );
    log.info(`Removing ${machine.name}, since ${step.reason}.`);
    machine.activity.action = "delete";
    await deleteMachine(run, machine, step);
  });
  await Promise.allSettled(deletions);
  await Promise.all(deletions);

  // The new Nodes stay second choice until the scheduler has placed the pods again.
  const isOnItsWay = (move: Move) => isOpen(move) && (!move.successor?.spec?.nodeName || !!newHostOf(move));
  const spec = { ...scope.spec, timeout: Math.min(scope.spec.timeout, RETURN_TIMEOUT_MS + timeToStop(scope, stuck)) };
  await awaitSuccessors({ ...scope, spec }, () => scope.disruptions?.ownMoves().filter(isOnItsWay) ?? []);
}
