// What a run that failed or was stopped undoes.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { sleep } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { evictIfDown } from "../drain/downPods.js";
import { isOpen, lacksRoom, type Move } from "../drain/moves.js";
import { isStuckSuccessor } from "../drain/pacing.js";
import { hasRestarted } from "../drain/podStatus.js";
import { displacesPods } from "../drain/replaceFirst.js";
import type { SuccessorScope } from "../drain/scope.js";
import { awaitSuccessors } from "../drain/successors.js";
import { handBackPods } from "../machine/cordonAndDrain.js";
import { deleteMachine } from "../machine/delete.js";
import { successorScope } from "../machine/drainScope.js";
import { markNode } from "../machine/node.js";
import type { Run } from "../machine/rolloutState.js";
import { removesAllCapacity } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { chooseWithdrawn } from "../plan/afterFailure.js";
import { stepFor } from "../plan/desiredSteps.js";
import { targetOf, templateName } from "../plan/stableTemplate.js";
import { factsOf, sizeOfPool } from "../state/poolState.js";
import { LeaseLost } from "../state/record.js";

const CLEANUP_RETRY_MS = 15_000;
const RETURN_TIMEOUT_MS = 30_000;
const MOST_RECALLS = 5;

type Ending = Pick<Run, "services" | "rollout">;

/** For the writes that end a run, which must go out although it was stopped. */
export function closingApi({ services: { api }, rollout }: Ending): KubeApi {
  const retryTimeoutMs = rollout.halted.aborted ? CLEANUP_RETRY_MS : api.options.retryTimeoutMs;
  return api.with({ signal: new AbortController().signal, retryTimeoutMs });
}

export function hasLostLease({ services, rollout }: Ending): boolean {
  return [services.signal.reason, ...rollout.failures].some(
    (error) => error instanceof LeaseLost || (error as Error)?.cause instanceof LeaseLost,
  );
}

export async function backOut(run: Run): Promise<void> {
  const { api, log, signal } = run.services;
  const stuck = stuckMoves(run);
  const recalls = strayMoves(run).length > 0;
  const warn = (error: unknown) => log.warn(`Not every evicted pod is back on an old Node: ${messageOf(error)}`);
  const warnOfCordons = (error: unknown) =>
    log.warn(`Cordons and taints could not be undone, so the next run will do it: ${messageOf(error)}`);
  try {
    await uncordonAndUntaint(run, closingApi(run)).catch((error: unknown) => {
      // Pods can be sent back only to open Nodes, which is worth a longer wait for the API server.
      if (signal.aborted || !(recalls || stuck.length > 0)) throw error;
      return uncordonAndUntaint(run, api);
    });
  } catch (error) {
    return warnOfCordons(error);
  }
  if (!recalls && stuck.length === 0) return;
  if (stuck.length > 0) await withdrawCanary(run, stuck).catch(warn);
  if (!hasLostLease(run)) await recallStrayPods(run).catch(warn);
  if (!hasLostLease(run)) await uncordonAndUntaint(run, closingApi(run)).catch(warnOfCordons);
}

/** Cordons come first, since a stopped process has only seconds. A machine that may be half deleted keeps its own. */
async function uncordonAndUntaint(run: Run, api: KubeApi): Promise<void> {
  const marked = run.state.machines
    .withForeign()
    .filter(({ stored, activity }) => activity.nodeWrite && stored.phase !== "deleting");
  const drained = marked.filter(({ activity }) => activity.marks.draining);
  const others = marked.filter(({ activity }) => !activity.marks.draining);
  const handedBack = Promise.allSettled(displacesPods(run.config.spec.drain) ? [handBackPods(run, api)] : []);
  try {
    for (const machines of [drained, others]) {
      const writes = machines.map((machine) => markNode(run, machine, {}, { api, reread: true }));
      // None may still be under way when the lease passes to another run.
      await Promise.allSettled(writes);
      await Promise.all(writes);
    }
  } finally {
    await handedBack;
  }
}

/** Whether working machines are replaced from unchanged settings, which may not give what they once did. */
const isRenewing = ({ rollout }: Run) =>
  [...rollout.drainedFor.values()].some((cause) => cause === "age" || cause === "operator");

/** The moves that have had time enough to show that the new machines cannot run them. */
function stuckMoves(run: Run): Move[] {
  const { config, services, state, rollout } = run;
  const isRollout = config.purpose === "update" && (state.record.data.rollingOut || rollout.poolServes);
  if (services.signal.aborted || !(isRollout || isRenewing(run))) return [];
  const isStuck = (move: Move) =>
    lacksRoom([move]) || ((move.state === "starting" || !!move.failed) && !!newHostOf(run, move));
  const longAgo = services.clock.now() - config.spec.drain.timeout / 2;
  return rollout.openDisruptions?.ownMoves().filter((move) => move.eviction.at <= longAgo && isStuck(move)) ?? [];
}

/** To the pods of a take-over, every machine of the pool is new. */
function isNewMachine(run: Run, machine: TrackedMachine): boolean {
  const isNew = run.rollout.poolServes
    ? !machine.isForeign
    : !!machine.stored.staged || (!!machine.activity.isNew && isRenewing(run));
  return machine.stored.phase === "serving" && isNew && !factsOf(run, machine).outdated;
}

function newHostOf(run: Run, { successor, failed }: Move): TrackedMachine | undefined {
  const host = run.state.machines.onNodeNamed(successor?.spec?.nodeName ?? failed?.spec?.nodeName);
  return host && isNewMachine(run, host) ? host : undefined;
}

async function sendBack(api: KubeApi, scope: SuccessorScope, pod: V1Pod): Promise<void> {
  if (!isStuckSuccessor(scope, pod, scope.workloads.budgetsOf(pod))) await evictIfDown(api, scope, pod);
  else await api.delete(Pods, refOf(pod), { uid: uidOf(pod) }).catch(ignoring(409));
}

/** The moves whose successor does not start on a Node outside the pool. */
function strayMoves({ config, services, state, rollout }: Run): Move[] {
  const isDelete = config.purpose === "delete";
  if (services.signal.aborted || (isDelete && removesAllCapacity(config)) || state.machines.serving().length === 0)
    return [];
  const longAgo = services.clock.now() - config.spec.drain.timeout / 2;
  const isStray = ({ state: stage, successor, eviction }: Move) => {
    if (stage !== "starting" || !successor || eviction.bound || eviction.at > longAgo) return false;
    return !state.machines.onNodeNamed(successor.spec?.nodeName) && (isDelete || hasRestarted(successor));
  };
  return rollout.openDisruptions?.ownMoves().filter(isStray) ?? [];
}

/** Another pool's Nodes cannot be tainted, so a pod may need a few tries to land on an old one. */
async function recallStrayPods(run: Run): Promise<void> {
  const { api, clock, signal } = run.services;
  for (let attempt = 0; attempt < MOST_RECALLS && strayMoves(run).length > 0; attempt++) {
    const scope = await successorScope(run, signal);
    for (const { successor } of strayMoves(run)) if (successor) await sendBack(api, scope, successor);
    await sleep(clock, RETURN_TIMEOUT_MS / MOST_RECALLS, signal);
  }
}

/** With the old Nodes uncordoned, sends the stuck pods back to them and deletes the surge machines. */
async function withdrawCanary(failed: Run, stuck: Move[]): Promise<void> {
  const {
    services: { api, signal, log },
    state,
  } = failed;
  // Its other members stay the run's own, which change.
  const rollout = Object.assign(Object.create(failed.rollout) as Run["rollout"], { halted: signal, slots: undefined });
  const run = { ...failed, rollout };
  state.record.data.failedCanary = templateName(targetOf(run));
  await state.record.save(api);
  const hosts = stuck.flatMap((move) => newHostOf(run, move) ?? []);
  const serving = state.machines.serving();
  const newest = serving.filter((machine) => isNewMachine(run, machine)).reverse();
  // Pods that were down before the first new machine was requested will not be helped by its removal.
  const isToBlame = stuck.some(({ eviction }) => newest.some(({ stored }) => stored.requestedAt <= eviction.at));
  const surplus = chooseWithdrawn(isToBlame ? serving.length - sizeOfPool(run) : 0, hosts, newest);
  await Promise.all(newest.map((machine) => markNode(run, machine, { avoided: true })));

  const scope = await successorScope(run, signal);
  for (const move of stuck) {
    const host = newHostOf(run, move);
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
  const isOnItsWay = (move: Move) => isOpen(move) && (!move.successor?.spec?.nodeName || !!newHostOf(run, move));
  const spec = { ...scope.spec, timeout: Math.min(scope.spec.timeout, RETURN_TIMEOUT_MS) };
  await awaitSuccessors({ ...scope, spec }, () => scope.disruptions?.ownMoves().filter(isOnItsWay) ?? []);
}
