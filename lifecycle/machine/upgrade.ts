import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf, uidOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { repelsPods, targetsNode } from "../../kube/scheduling.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { hasFailed, isActive, isFinished, isPerNode, isPodReady, runsToCompletion } from "../drain/podRules.js";
import { isServing } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import { infoOf, isMaintained, type TrackedMachine } from "../model/machine.js";
import { backingOff } from "../model/providerCall.js";
import { CORDON_TAINT } from "../model/taints.js";
import type { Step } from "../plan/types.js";
import type { Pool } from "../state/poolState.js";
import { type KubeletUpgrade, prepareUpgrade, upgradeKubelet, VerdictLost } from "../upgrade/inPlace.js";
import { confinedTo, type Endpoints, endpointsAtRisk, podsHitByRestart } from "../upgrade/readinessGaps.js";
import { unlessCancelled, withDrainedNode } from "./cordonAndDrain.js";
import { canSpare, isDeferredNow } from "./drainScope.js";
import { awaitFreshWatches } from "./freshness.js";
import { requireHealth } from "./initialization.js";
import { markNode } from "./node.js";
import { awaitBackInService, awaitReadyAgain, noteBaseline, passBaseline, requireEarlierChanges } from "./baseline.js";
import type { Run } from "./rolloutState.js";
import { passChecks, soakInService } from "./soak.js";
import { recordEvent, runStep, setStatus } from "./steps.js";

const POLL_MS = 500;

/** Upgrades a kubelet where it runs. */
export async function upgradeMachine(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  const {
    services: { api, signal },
    state,
    rollout,
  } = run;
  const { name, stored, observed, activity } = machine;
  if (!observed.node) return;
  const nodeName = nameOf(observed.node);
  const order = (signal: AbortSignal) => upgradeOrder(run, machine, nodeName, signal);
  const upgrade = (isCalledOff?: () => Promise<boolean>) =>
    runStep(machine, "upgrade", signal, async () => {
      setStatus(rollout, machine, `upgrading ${name} in place`);
      const { staged, baseline, patchTried } = stored;
      await noteBaseline(run, machine);
      stored.staged = true;
      // From here on it is the upgrade that a retry has to check.
      stored.patchTried = undefined;
      stored.upgrade = { version: run.config.spec.version, orderedAt: run.services.clock.now() };
      await state.record.save(api);
      const isUpgraded = await upgradeKubelet(order(signal), isCalledOff).catch((error: unknown) => {
        if (!signal.aborted && !(error instanceof VerdictLost)) stored.upgrade = undefined;
        throw error;
      });
      stored.upgrade = undefined;
      if (!isUpgraded) {
        Object.assign(stored, { staged, baseline, patchTried });
        return false;
      }
      await awaitBackInService(run, machine, signal);
      await requireHealth(run, machine, signal);
      activity.isNew = rollout.canaryPassed = true;
      recordEvent(run, machine, "Upgraded", `Upgraded in place: ${step.reason}.`);
      return true;
    });
  await requireEarlierChanges(run, "upgrade");
  const isFull = hasNoPlaceForScript(machine, await state.workloads());
  if (step.drain !== true && !(await unlessCancelled(run, machine, () => passChecks(run, machine, step)))) return;
  const needsDrain =
    step.drain === true ||
    isFull ||
    wouldRejectPods(machine, await state.workloads()) ||
    !(await restartsUnderPods(run, machine, nodeName, () => upgrade(() => isUnwanted(run, machine, step))));
  if (needsDrain) {
    setStatus(rollout, machine, `preparing the upgrade of ${name}`);
    if (!isFull) await runStep(machine, "upgrade", rollout.halted, () => prepareUpgrade(order(rollout.halted)));
    await withDrainedNode(run, machine, step, async () => void (await upgrade()));
  }
  await markNode(run, machine, {});
  if (!activity.isNew) return;
  await passBaseline(run, machine, { wasDrained: needsDrain });
  await soakInService(run, machine, step);
}

/** To admit the script's critical pod, a kubelet at its pod limit would kill another, past any PodDisruptionBudget. */
export function hasNoPlaceForScript({ observed: { node, via } }: TrackedMachine, workloads: Workloads): boolean {
  if (!node || via.provider.run) return false;
  const active = workloads.podsOn(nameOf(node)).filter((pod) => !isFinished(pod));
  return active.length >= Number(node.status?.allocatable?.pods);
}

/** A restarted kubelet fails the pods that no longer match its Node's labels, past any PodDisruptionBudget. */
function wouldRejectPods({ observed: { node } }: TrackedMachine, workloads: Workloads): boolean {
  const mayBeEvicted = (pod: V1Pod) => isActive(pod) && !isPerNode(pod);
  return !!node && workloads.podsOn(nameOf(node)).some((pod) => mayBeEvicted(pod) && !targetsNode(pod.spec, node));
}

/** A drain makes these checks too. The step may have waited, or its process been suspended, since it was planned. */
async function isUnwanted(run: Run, machine: TrackedMachine, step: Step): Promise<boolean> {
  await awaitFreshWatches(run, run.services.signal);
  return isDeferredNow(run, machine, step) || isMaintained(machine.observed.node) || !canSpare(run, machine);
}

/** How a script reaches this machine, and the version that it should be at. */
export function upgradeOrder(
  { config: { spec, owner }, services: { api, clock }, state }: Pool,
  machine: TrackedMachine,
  nodeName: string,
  signal: AbortSignal,
): KubeletUpgrade {
  const { provider } = machine.observed.via;
  const onMachine = provider.run?.bind(provider, infoOf(owner, machine));
  return {
    ...{ api, clock, signal, nodeName },
    nodes: state.nodes,
    version: spec.version,
    join: state.template.join,
    run:
      onMachine &&
      ((script, signal) =>
        backingOff({ clock, signal }, () => api.awaitGuards().then(() => onMachine(script, signal)))),
    image: spec.rollout.inPlaceImage,
    timeoutMs: spec.rollout.joinTimeout,
  };
}

/** The Services that a restart of this Node's kubelet could leave without endpoints, where a drain can prevent it. */
export async function servicesAtRisk({ config, services, state }: Pool, nodeName: string): Promise<Endpoints[]> {
  const tolerated = new Set([CORDON_TAINT, ...(state.nodes.get(nodeName)?.spec?.taints ?? [])].map(({ key }) => key));
  const takesItsPods = (node: V1Node) =>
    nameOf(node) !== nodeName &&
    isReady(node) &&
    !node.spec?.taints?.some((taint) => repelsPods(taint) && !tolerated.has(taint.key));
  const isHit = podsHitByRestart(config.spec);
  if (!isHit || !state.nodes.all().some(takesItsPods)) return [];
  return endpointsAtRisk(services.api, await state.workloads(), nodeName, isHit);
}

/** Restarts a kubelet with its pods in place, and waits until they are Ready. False if the Node needs a drain instead. */
async function restartsUnderPods(
  run: Run,
  machine: TrackedMachine,
  nodeName: string,
  restart: () => Promise<boolean>,
): Promise<boolean> {
  const {
    services: { clock, log },
    state,
    rollout,
  } = run;
  const { halted: signal, restartingKubelets } = rollout;
  for (;;) {
    const atRisk = await servicesAtRisk(run, nodeName);
    const shared = confinedTo(atRisk, [nodeName, ...restartingKubelets]);
    if (shared.length === 0) break;
    // A pod on a Node that is restarting may be unready for now, and would then not be counted.
    if (restartingKubelets.size === 0) {
      log.info(
        `Draining ${machine.name}, since a restart of its kubelet could leave no endpoint for ${abridged(shared)}.`,
      );
      return false;
    }
    setStatus(rollout, machine, `waiting until ${abridged(shared, 2)} has an endpoint on another Node`);
    await sleep(clock, POLL_MS, signal);
  }
  restartingKubelets.add(nodeName);
  try {
    const workloads = await state.workloads();
    const serving = workloads.podsOn(nodeName).filter((pod) => isServing(pod, clock.now()));
    const siblings = (pod: V1Pod) => workloads.podsOf(workloadOf(pod) ?? "");
    const before = new Set(serving.map(uidOf));
    const others = new Set(serving.flatMap(siblings).map(uidOf));
    if (!(await restart())) return true;
    const isDown = (pod: V1Pod) => !isPodReady(pod) && isActive(pod);
    const staying = () => workloads.podsOn(nodeName).filter((pod) => before.has(uidOf(pod)) && !hasFailed(pod));
    // A kubelet admits its pods anew, and fails those that no longer match its Node.
    const rejected = () =>
      serving.filter((pod) => !runsToCompletion(pod) && !staying().map(uidOf).includes(uidOf(pod)));
    const unreplaced = (lost: V1Pod[]) => {
      const added = lost
        .slice(0, 1)
        .flatMap(siblings)
        .filter((pod) => !others.has(uidOf(pod)));
      return added.filter(isPodReady).length < lost.length ? added : [];
    };
    const down = () =>
      [...staying(), ...[...Map.groupBy(rejected(), workloadOf).values()].flatMap(unreplaced)].filter(isDown);
    // The watch may not show yet what the kubelet has rejected, nor the successors.
    if (serving.length > 0) await sleep(clock, POLL_MS, signal);
    await runStep(machine, "workloads", signal, () => awaitReadyAgain(run, machine, down));
    return true;
  } finally {
    restartingKubelets.delete(nodeName);
  }
}
