// What a run owes the pods that it moved, once it has no more steps to take.
import { requestEviction } from "../drain/evictionApi.js";
import { isOpen, type Move } from "../drain/moves.js";
import { isStuckSuccessor, lacksRoom } from "../drain/pacing.js";
import { awaitSuccessors, isBack } from "../drain/successors.js";
import { Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { abridged, messageOf } from "../../support/log.js";
import { markNode } from "../machine/nodeWrites.js";
import { WAYS_OUT } from "../machine/steps.js";
import { deleteMachine } from "../machine/delete.js";
import { successorScope } from "../machine/cordonAndDrain.js";
import { givesUpRoom } from "../plan/capacity.js";
import type { TrackedMachine } from "../model/machine.js";
import { observe } from "../plan/observe.js";
import type { Run } from "./run.js";
import { targetOf, templateName } from "../state/stableTemplate.js";

const RETURN_TIMEOUT_MS = 30_000;

async function hasEvictions(run: Run): Promise<boolean> {
  const { workloads } = await run.evictionStore();
  return Object.values(workloads).some(({ evictions }) => evictions.some(({ pool }) => pool === run.owner));
}

/** A run succeeds only once the pods that the pool's drains moved, in a failed run too, are Ready again. */
export async function awaitMovedPods(run: Run): Promise<void> {
  if (!(await hasEvictions(run))) return;
  const scope = await successorScope(run, run.halted);
  const { disruptions } = scope;
  if (!disruptions) return;
  // A repair is not to blame for what an update left.
  const moves = () =>
    disruptions
      .ownMoves()
      .filter(({ eviction }) => run.purpose !== "repair" || eviction.at >= disruptions.tracker.startedAt);
  if (!givesUpRoom(run)) {
    await awaitSuccessors(scope, () => moves().filter((move) => !isBack(scope, move))).catch((cause: unknown) => {
      run.halted.throwIfAborted();
      throw new Error(`The pool's machines are up to date, but ${messageOf(cause)}${WAYS_OUT.workloads}`, { cause });
    });
  }
  const left = moves().filter(({ state }) => state === "stranded" || state === "unscheduled");
  const reasons = left.map((move) => disruptions.tracker.describe(move));
  if (left.length > 0) run.log.warn(`These evicted pods are not running again:\n  ${abridged(reasons, 10, "\n  ")}`);
}

/** The moves that have had time enough to show that the new machines cannot run them. */
export function stuckMoves(run: Run): Move[] {
  if (run.signal.aborted || run.purpose !== "update" || !run.record.data.rollingOut) return [];
  const isStuck = (move: Move) => lacksRoom([move]) || (move.state === "starting" && !!newHostOf(run, move));
  const longAgo = run.clock.now() - run.spec.drain.timeout / 2;
  return run.openDisruptions?.ownMoves().filter((move) => move.eviction.at <= longAgo && isStuck(move)) ?? [];
}

const isNew = (run: Run, member: TrackedMachine) =>
  member.entry.phase === "serving" && !!member.entry.staged && !observe(run, member).outdated;

function newHostOf(run: Run, { successor }: Move): TrackedMachine | undefined {
  const host = run.roster.ofNode(run.nodes.get(successor?.spec?.nodeName ?? ""));
  return host && isNew(run, host) ? host : undefined;
}

/** With the old Nodes back in service, sends the stuck pods back to them and removes the surge machines. */
export async function withdrawCanary(failed: Run, stuck: Move[]): Promise<void> {
  const run = { ...failed, halted: failed.signal, slots: undefined };
  run.record.data.failedCanary = templateName(targetOf(run));
  await run.record.save(run.api);
  const hosts = new Set(stuck.flatMap((move) => newHostOf(run, move) ?? []));
  const serving = run.roster.all().filter(({ entry }) => entry.phase === "serving");
  const newest = serving.filter((member) => isNew(run, member)).reverse();
  const surplus = [...new Set([...hosts, ...newest])].slice(0, Math.max(0, serving.length - run.spec.size));
  await Promise.all(newest.map((member) => markNode(run, member, { avoided: true })));

  const scope = await successorScope(run, run.signal);
  for (const move of stuck) {
    const host = newHostOf(run, move);
    const pod = move.successor;
    if (!pod || !host || surplus.includes(host)) continue;
    if (!isStuckSuccessor(scope, pod, scope.workloads.budgetsOf(pod))) await requestEviction(run.api, pod);
    else await run.api.delete(Pods, refOf(pod), { uid: uidOf(pod) }).catch(ignoring(409));
  }
  const retirements = surplus.map(async (member) => {
    const reason = "evicted pods do not run on the new machines";
    run.log.info(`Removing ${member.name}, since ${reason}.`);
    member.busy = "delete";
    await deleteMachine(run, member, { action: "delete", name: member.name, cause: "failedCanary", reason });
  });
  await Promise.allSettled(retirements);
  await Promise.all(retirements);

  // The new Nodes stay second choice until the scheduler has placed the pods again.
  const isOnItsWay = (move: Move) => isOpen(move) && (!move.successor?.spec?.nodeName || !!newHostOf(run, move));
  const spec = { ...scope.spec, timeout: Math.min(scope.spec.timeout, RETURN_TIMEOUT_MS) };
  await awaitSuccessors({ ...scope, spec }, () => scope.disruptions?.ownMoves().filter(isOnItsWay) ?? []);
}
