// What a registered Node needs before old machines are given up for it: the canary's checks.
import type { V1Node, V1Taint } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { nameOf } from "../../kube/kinds.js";
import { describeReadiness, hasTaint, isReady, readinessChangedAt } from "../../kube/nodes.js";
import { repelsPods } from "../../kube/scheduling.js";
import { abridged } from "../../support/log.js";
import { noteHealth } from "../health/check.js";
import { describeHealth } from "../health/conditions.js";
import type { MachineRecord, TrackedMachine } from "../model/machine.js";
import { taintKey } from "../model/nodeState.js";
import type { PoolSpec } from "../model/spec.js";
import { isConditionTaint, isPassing, isStartupTaint, lastingTaints, registrationTaints } from "../model/taints.js";
import { targetOf, templateName } from "../plan/stableTemplate.js";
import { isFullWithoutNew } from "../plan/underWay.js";
import type { MachineSet } from "../state/machineSet.js";
import { allFacts, isOfTarget, type Pool, sizeOfPool } from "../state/poolState.js";
import { DAEMON_POLL_MS, unreadyDaemonSets } from "./daemonSets.js";
import { watchNode, type WatchOptions } from "./node.js";
import { watchRegistered } from "./registration.js";
import type { Run } from "./rolloutState.js";
import { setStatus } from "./steps.js";

const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";
// How long a Ready Node's taints are waited for where no old Node depends on it.
const TAINT_LAG_MS = 10_000;
const SETTLED_MS = 30_000;
const HEALTH_POLL_MS = 2000;
const LEAST_WAIT_FOR_VERDICT_MS = 10_000;

/** Whether an old Node is to be drained for a new machine. That is also so when an unhealthy one has recovered. */
function replacesOldNode(run: Run): boolean {
  const size = sizeOfPool(run);
  return (
    run.rollout.drainsOldNodes || (run.state.machines.all().length > size && isFullWithoutNew(size, allFacts(run)))
  );
}

/** Whether a run that builds from the stable template has come upon a machine of the target. */
export const isKeptCanary = ({ config }: Run, { stored }: TrackedMachine): boolean =>
  !!config.buildsStable && !!stored.staged;

function isFirstOfTarget({ state }: Run, { stored }: TrackedMachine): boolean {
  const serving = stored.staged ? state.machines.serving().map((other) => other.stored) : [];
  const hasPassed = ({ staged, revision, unproven }: MachineRecord) =>
    staged && revision === stored.revision && !unproven;
  return serving.some(({ staged }) => !staged) && !serving.some(hasPassed);
}

const triesTarget = ({ config, rollout }: Run) => config.purpose === "update" && !rollout.isTargetStable;

/** Whether a run has already set out to replace machines for this template. */
export const isRetry = (run: Run): boolean =>
  triesTarget(run) && run.state.record.data.begun === templateName(targetOf(run));

/** Without surge, the machine that made room has gone already, and the others may be held back, deferred or kept. */
function isFirstOfRollout(run: Run, machine: TrackedMachine): boolean {
  return (run.rollout.hasBegun || isRetry(run)) && isFirstOfTarget(run, machine);
}

/** A scale-up gives up no old machine, so its faults are warnings. Unchecked, it would count as a passed canary. */
const isChecked = (run: Run, machine: TrackedMachine) =>
  isCanary(run, machine) || (triesTarget(run) && isFirstOfTarget(run, machine));

/** A later `up` drains old Nodes for a canary that it finds in service, and does not check it again. */
const isCanary = (run: Run, machine: TrackedMachine) =>
  !!machine.stored.baseline || replacesOldNode(run) || isKeptCanary(run, machine) || isFirstOfRollout(run, machine);

/** Call before a drain. Without surge, a pool's only Node is gone by the time that its canary is compared with it. */
export function noteTaints({ config, services, state }: Run, machine: TrackedMachine): void {
  const { node } = machine.observed;
  const { data } = state.record;
  if (!data.rollingOut || machine.isForeign || state.machines.all().length > 1) return;
  if (machine.stored.staged && data.oldTaints) return;
  const isSettled = isReady(node) && services.clock.now() - readySince(machine) >= TAINT_LAG_MS;
  const lasts = (taint: V1Taint) => !isPassing(taint) && (isSettled || !isStartupTaint(config.spec, taint));
  data.oldTaints = node?.spec?.taints?.filter(lasts).map(({ key, effect }) => ({ key, effect })) ?? [];
}

export const readySince = ({ observed }: TrackedMachine): number => readinessChangedAt(observed.node) ?? 0;

/** Waits until the Node takes pods and has been Ready for `rollout.minReady`. It may keep the `expected` taints. */
export async function awaitInitialized(
  run: Run,
  machine: TrackedMachine,
  until: number,
  signal: AbortSignal,
  expected: V1Taint[] = [],
): Promise<void> {
  const { spec } = run.config;
  const { clock, log } = run.services;
  const { name, stored, observed } = machine;
  const within = `within ${formatDuration(spec.rollout.joinTimeout)}`;
  const watch = (end: number, probe: (node: V1Node) => boolean) =>
    watchRegistered(run, machine, { until: end, signal }, probe);
  const awaitsController = !registrationTaints(spec).some(({ key }) => key === UNINITIALIZED);
  for (;;) {
    if (!(await watch(until, (node) => isReady(node) && !(awaitsController && hasTaint(node, UNINITIALIZED))))) {
      const state = isReady(observed.node) ? "no cloud controller initialised it" : describeReadiness(observed.node);
      throw new Error(`its Node was not Ready ${within}: ${state}`);
    }
    const steadyAt = clock.now() + spec.rollout.minReady;
    const inherited = stored.staged && !run.rollout.isTargetStable ? run.state.record.data.oldTaints : undefined;
    const isStrict = isCanary(run, machine) || !!inherited;
    const options = { until: isStrict || isChecked(run, machine) ? until : clock.now() + TAINT_LAG_MS, signal };
    const why = abridged(await awaitPodsAdmitted(run, machine, options, [...expected, ...(inherited ?? [])]), 5, "; ");
    // The machines that were to go may have gone without it.
    if (why && isStrict && (stored.staged || replacesOldNode(run)))
      throw new Error(`its Node is Ready, but could not take pods ${within}: ${why}`);
    if (why) {
      stored.unproven ||= "serves";
      log.warn(`${name} is Ready, but cannot take pods yet: ${why}.`);
    }
    if (!(await watch(steadyAt, (node) => !isReady(node)))) return;
  }
}

/** Resolves to what still keeps pods from running on a Ready Node when the time is up. */
async function awaitPodsAdmitted(
  run: Run,
  machine: TrackedMachine,
  options: WatchOptions,
  expected: V1Taint[],
): Promise<string[]> {
  const { config, services, state, rollout } = run;
  let obstacles: string[] = [];
  // Even a canary is looked at again, since a DaemonSet may have had no Ready pod yet to compare it with.
  machine.activity.isUnchecked = !machine.stored.baseline;
  await watchRegistered(run, machine, { ...options, pollMs: DAEMON_POLL_MS }, async (node) => {
    const taints = isReady(node)
      ? unexpectedTaints(config.spec, state.machines, machine, expected, services.clock.now())
      : [];
    obstacles = taints.map((taint) => `it has the taint ${taintKey(taint)}`);
    if (isReady(node) && obstacles.length === 0 && isChecked(run, machine))
      obstacles = await unreadyDaemonSets(run, machine, node);
    if (obstacles[0]) setStatus(rollout, machine, `waiting for ${nameOf(node)}: ${obstacles[0]}`);
    return obstacles.length === 0;
  });
  return obstacles;
}

const isUnproven = ({ stored }: TrackedMachine) => !!stored.staged && !!stored.unproven;

/** A machine that joined a scale-up with a warning takes no old one's place while it still keeps pods off. */
export function requireNoWarnedTaints(run: Run): void {
  const { config, services, state } = run;
  for (const machine of state.machines.serving().filter(isUnproven)) {
    if (machine.activity.action || !isOfTarget(run, machine)) continue;
    const taints = unexpectedTaints(config.spec, state.machines, machine, [], services.clock.now());
    const [taint] = taints.filter((each) => !isPassing(each));
    if (taint)
      throw new Error(
        `${machine.name} could not take its pods: it has the taint ${taintKey(taint)}, unlike the old Nodes; lift it, or list it in taints`,
      );
  }
}

/** The taints that keep pods off this Node, although neither `taints` nor the pool's other Nodes have them. */
function unexpectedTaints(
  spec: PoolSpec,
  machines: MachineSet,
  machine: TrackedMachine,
  expected: V1Taint[],
  now: number,
): V1Taint[] {
  const taintsOf = ({ observed }: TrackedMachine) => observed.node?.spec?.taints ?? [];
  const known = new Set([...lastingTaints(spec), ...expected].map(taintKey));
  const suspects = taintsOf(machine).filter((taint) => repelsPods(taint) && !known.has(taintKey(taint)));
  if (suspects.length === 0) return [];
  const isOld = (other: TrackedMachine) => !other.activity.isNew && !other.stored.baseline && !isUnproven(other);
  const ready = [...machines.serving(), ...machines.foreign()].filter(
    (other) => other !== machine && isOld(other) && isReady(other.observed.node),
  );
  // An old Node that has just come back may carry the same startup taint, which proves nothing.
  const readyFor = (ms: number) => ready.filter((other) => now - readySince(other) >= ms);
  const settled = readyFor(SETTLED_MS);
  const old = settled.length > 0 ? settled : readyFor(TAINT_LAG_MS);
  return suspects.filter((taint) => {
    const hasIt = (other: TrackedMachine) => taintsOf(other).map(taintKey).includes(taintKey(taint));
    if (isConditionTaint(taint)) return true;
    // One old Node may have a startup taint just now, as when its agent restarts.
    return isStartupTaint(spec, taint) ? old.length === 0 || !old.every(hasIt) : !old.some(hasIt);
  });
}

/** Checks the machine's health until it is Ready and healthy, or the time is up. */
export function awaitHealth(pool: Pool, machine: TrackedMachine, until: number, signal: AbortSignal): Promise<boolean> {
  return watchNode(pool, machine, { until, signal, pollMs: HEALTH_POLL_MS }, async (node) => {
    if (!isReady(node)) return false;
    await noteHealth(pool, machine);
    return machine.observed.health.status === "healthy";
  });
}

/** Old machines are given up only for one that passes its health check. `unknown` is no pass. */
export async function requireHealth(run: Run, machine: TrackedMachine, signal: AbortSignal): Promise<void> {
  const { clock, log } = run.services;
  const { name, stored, observed } = machine;
  const startedAt = clock.now();
  const isUnknown = () => isReady(observed.node) && observed.health.status === "unknown";
  // Without surge, the last machine of a rollout comes up when no old one is left.
  const isStrict = () => !!stored.staged || replacesOldNode(run);
  const allowance = isStrict() ? run.config.spec.health.unhealthyAfter : 0;
  if (await awaitHealth(run, machine, startedAt + allowance, signal)) return;
  if (!isStrict()) {
    stored.unproven = true;
    if (isUnknown()) log.warn(`The health of ${name} is ${describeHealth(observed.health)}.`);
    return;
  }
  const lastChance = startedAt + LEAST_WAIT_FOR_VERDICT_MS;
  if (isUnknown() && clock.now() < lastChance && (await awaitHealth(run, machine, lastChance, signal))) return;
  const { node, health } = observed;
  throw new Error(isReady(node) ? `its health is ${describeHealth(health)}` : describeReadiness(node));
}
