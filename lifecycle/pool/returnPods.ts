// After a failure, brings the pods that do not run where they moved back to the old Nodes.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { sleep } from "../../support/clock.js";
import { evictIfDown } from "../drain/downPods.js";
import { isOpen, lacksRoom, type Move } from "../drain/moves.js";
import { isStuckSuccessor } from "../drain/pacing.js";
import { hasRestarted } from "../drain/podStatus.js";
import type { SuccessorScope } from "../drain/scope.js";
import { awaitSuccessors } from "../drain/successors.js";
import { deleteMachine } from "../machine/delete.js";
import { successorScope } from "../machine/drainScope.js";
import { markNode } from "../machine/node.js";
import type { Run } from "../machine/rolloutState.js";
import { removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { chooseWithdrawn } from "../plan/afterFailure.js";
import { stepFor } from "../plan/desiredSteps.js";
import { targetOf, templateName } from "../plan/stableTemplate.js";
import { isRenewal } from "../plan/types.js";
import { factsOf, sizeOfPool } from "../state/poolState.js";

const RETURN_TIMEOUT_MS = 30_000;
const MOST_RECALLS = 5;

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
  const isReplacing =
    hasRenewed(run) || (config.purpose === "update" && (state.record.data.rollingOut || takesOver(run)));
  if (services.signal.aborted || config.purpose === "delete") return [];
  const newest = new Set(newMachines(run).filter(({ stored }) => isReplacing || stored.renews));
  const isStuck = (move: Move) =>
    (isReplacing && lacksRoom([move])) ||
    ((move.state === "starting" || !!move.failed) && !!hostAmong(run, newest, move));
  const longAgo = services.clock.now() - config.spec.drain.timeout / 2;
  return rollout.openDisruptions?.ownMoves().filter((move) => move.eviction.at <= longAgo && isStuck(move)) ?? [];
}

/** To the pods of a take-over, every machine of the pool is new. */
function newMachines(run: Run): TrackedMachine[] {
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

async function sendBack(api: KubeApi, scope: SuccessorScope, pod: V1Pod): Promise<void> {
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
    do await sleep(clock, RETURN_TIMEOUT_MS / MOST_RECALLS, signal);
    while (clock.now() < until && scope.disruptions?.ownMoves().some(isStopping));
  }
}

function timeToStop({ spec }: SuccessorScope, moves: Move[]): number {
  const seconds = moves.map(({ successor }) =>
    successor?.spec?.nodeName ? (successor.spec.terminationGracePeriodSeconds ?? 30) : 0,
  );
  return Math.min(spec.timeout, Math.max(...seconds) * 1000);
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
  const newest = newMachines(run).reverse();
  const suspects = new Set(newest);
  const newHostOf = (move: Move) => hostAmong(run, suspects, move);
  const hosts = stuck.flatMap((move) => newHostOf(move) ?? []);
  // Pods that were down before the first new machine was requested will not be helped by its removal.
  const isToBlame = stuck.some(({ eviction }) => newest.some(({ stored }) => stored.requestedAt <= eviction.at));
  const surplus = chooseWithdrawn(isToBlame ? serving.length - sizeOfPool(run) : 0, hosts, newest);
  await Promise.all(newest.map((machine) => markNode(run, machine, { avoided: true })));

  const scope = await successorScope(run, signal);
  for (const move of stuck) {
    const host = newHostOf(move);
    const pod = move.successor;
    if (pod && host && !surplus.includes(host)) await sendBack(api, scope, pod);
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
