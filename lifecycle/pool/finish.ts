import { keyOf } from "../../kube/kinds.js";
import { abridged, messageOf } from "../../support/log.js";
import { workloadName } from "../drain/controllers.js";
import { isOpen, type Move } from "../drain/moves.js";
import { controllerOf } from "../drain/podRules.js";
import { awaitSuccessors, isBack } from "../drain/successors.js";
import { machinesToRecheck, updateHealth } from "../health/check.js";
import { checkDrainedDaemonSets, inheritDaemonSets } from "../machine/drainedDaemonSets.js";
import { successorScope } from "../machine/drainScope.js";
import { requireEarlierChanges } from "../machine/baseline.js";
import { checkLostDaemonSets } from "../machine/lostDaemonSets.js";
import type { Run } from "../machine/rolloutState.js";
import { passLastChecks } from "../machine/soak.js";
import { REMEDIES } from "../machine/steps.js";
import { removesAllCapacity, type PoolRequest } from "../model/config.js";
import type { TrackedMachine } from "../model/machine.js";
import { OUT_OF_SERVICE, stateOf } from "../model/nodeState.js";
import { describeBlocked, describeDeferred, failsTheRun } from "../plan/guards.js";
import { type BlockedStep, isProgramCause, type Plan } from "../plan/types.js";
import { relist } from "../state/inventory.js";
import type { Pool } from "../state/poolState.js";
import { recallStrayPods } from "./strayPods.js";

/** Every step that could be taken has succeeded, so there is nothing to roll back. */
export class StepsBlocked extends Error {}

/** What must still hold, once no step is left, for a run to succeed. */
export async function finish(run: Run, plan: Plan | undefined): Promise<void> {
  const { halted } = run.rollout;
  if (!halted.aborted) await awaitMovedPods(run);
  if (!halted.aborted) await inheritDaemonSets(run);
  if (!halted.aborted) await requireEarlierChanges(run, "end");
  if (!halted.aborted) await checkDrainedDaemonSets(run);
  if (!halted.aborted) await checkLostDaemonSets(run);
  if (!halted.aborted) await passLastChecks(run, plan);
  if (!halted.aborted) reportOutages(run);
  if (!halted.aborted) reportPreempted(run);
  if (!halted.aborted) reportOutOfService(run);
  if (!halted.aborted && plan) reportLeft(run, plan);
  if (!halted.aborted && run.config.purpose !== "delete") await refreshStatus(run);
}

/** The pods that the pool's drains moved, in a failed run too, must be Ready again. */
async function awaitMovedPods(run: Run): Promise<void> {
  const { config, services, rollout } = run;
  const stored = Object.values((await rollout.evictionStore()).workloads);
  if (!stored.some(({ evictions }) => evictions.some(({ pool }) => pool === config.owner))) return;
  const scope = await successorScope(run, rollout.halted);
  const { disruptions } = scope;
  if (!disruptions) return;
  // An earlier run may have left them crashing on another pool.
  if (config.purpose === "update") await recallStrayPods(run);
  // A repair is not to blame for what an update left.
  const isOwed = ({ eviction }: Move) => config.purpose !== "repair" || eviction.at >= disruptions.tracker.startedAt;
  const moves = () => disruptions.ownMoves().filter(isOwed);
  const isAwaited = (move: Move) =>
    !isBack(scope, move) && (!removesAllCapacity(config) || scope.startsOutsidePool(move));
  await awaitSuccessors(scope, () => moves().filter(isAwaited)).catch((cause: unknown) => {
    rollout.halted.throwIfAborted();
    throw new Error(`The pool's machines are up to date, but ${messageOf(cause)}${REMEDIES.workloads}`, { cause });
  });
  const left = moves().filter(({ state }) => state === "stranded" || state === "unscheduled");
  const reasons = left.map((move) => disruptions.tracker.describe(move));
  if (left.length > 0)
    services.log.warn(`These evicted pods are not running again:\n  ${abridged(reasons, 10, "\n  ")}`);
}

/** A workload that Muster did not evict may have failed by itself, or because one that it needs has moved. */
function reportOutages({ config, services, rollout }: Run): void {
  if (rollout.openDisruptions?.firstStoredAt === undefined || removesAllCapacity(config)) return;
  const followed = new Set(
    rollout.openDisruptions
      .ownMoves()
      .filter(isOpen)
      .map(({ controller }) => workloadName(controller)),
  );
  const { watchedPods } = rollout;
  const down = watchedPods?.names().filter((name) => watchedPods.hasGoneDown(name) && !followed.has(name)) ?? [];
  if (down.length > 0)
    services.log.warn(`These workloads had Ready pods when the run began, and have none now: ${abridged(down, 10)}.`);
}

function reportPreempted({ services, rollout }: Run): void {
  const lost = rollout.openDisruptions?.preempted.flatMap(({ pod }) => (controllerOf(pod) ? [] : keyOf(pod))) ?? [];
  if (lost.length > 0)
    services.log.warn(
      `These pods were preempted for moved ones, and have no controller to start them again: ${abridged(lost, 10)}.`,
    );
}

/** Only a run lifts the taint, and there may be none between two updates. */
function reportOutOfService({ config, services, state }: Run): void {
  const isTainted = ({ observed: { node } }: TrackedMachine) => node && stateOf(node).marks.includes("outOfService");
  const names = state.machines
    .serving()
    .filter(isTainted)
    .map(({ name }) => name);
  if (config.purpose !== "update" || names.length === 0) return;
  services.log.warn(
    `The Nodes of these stopped machines have the ${OUT_OF_SERVICE.key} taint: ${abridged(names)}. After you start one, run pulumi up or remove the taint.`,
  );
}

function reportLeft(run: Run, plan: Plan): void {
  const { config, services, rollout } = run;
  const deferred = describeDeferred(plan);
  if (deferred && config.purpose === "delete") throw new Error(`${deferred} Run muster resume, and then run again.`);
  const dependents =
    config.purpose === "update" && !config.isAgent ? " Resources that depend on this pool go ahead." : "";
  if (deferred) services.log.warn(deferred + dependents);
  rollout.left = plan.blocked.filter(({ cause }) => isProgramCause(cause)).map(({ name }) => name);
  reportBlocked(
    run,
    plan.blocked.filter(({ by }) => by !== "deferral"),
  );
}

function reportBlocked({ config, services }: PoolRequest, blocked: BlockedStep[]): void {
  const fails = (step: BlockedStep) => config.purpose !== "repair" && failsTheRun(step);
  const describe = (steps: BlockedStep[]) => abridged(steps.map(describeBlocked), 10, "\n");
  const warnings = blocked.filter((step) => !fails(step));
  if (warnings.length > 0) services.log.warn(describe(warnings));
  if (blocked.some(fails)) throw new StepsBlocked(describe(blocked.filter(fails)));
}

// A machine that a list has shown once counts as gone as soon as one leaves it out.
async function refreshStatus(pool: Pool): Promise<void> {
  const { machines } = pool.state;
  if (machines.all().some(({ stored }) => !stored.listed)) {
    const justCreated = machines.all().filter(({ stored, observed }) => observed.listed && !stored.listed);
    await relist(pool).catch(() => pool.services.signal.throwIfAborted());
    // Their create has returned, which counts for more than a list that may lag.
    for (const { observed } of justCreated) observed.listed = true;
  }
  await updateHealth(pool, machinesToRecheck(machines.all(), pool.config.spec.health));
}
