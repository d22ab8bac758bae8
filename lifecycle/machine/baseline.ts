// A Node that was changed in place counts as up to date at once, so the record says what it has yet to run again.
import type { V1Node, V1Pod, V1Taint } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { createdAt, nameOf } from "../../kube/kinds.js";
import { isReady, versionOf } from "../../kube/nodes.js";
import { abridged } from "../../support/log.js";
import { isAtVersion } from "../../support/versions.js";
import { workloadOf } from "../drain/controllers.js";
import { isPodReady, runsToCompletion } from "../drain/podRules.js";
import { describeUnready, hasRestarted, hasStoppedContainer, isServing } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { Baseline, TrackedMachine } from "../model/machine.js";
import { CLOSED_TAINT, taintKey } from "../model/nodeState.js";
import { lacksPatch } from "../model/patch.js";
import { CORDON_TAINT, isPassing } from "../model/taints.js";
import { awaitInitialized } from "./initialization.js";
import { entryOf, missingPods, staticPodsOf } from "./missingPods.js";
import { watchNode } from "./node.js";
import { isCutOff } from "./reconnect.js";
import type { Run } from "./rolloutState.js";
import { runStep } from "./steps.js";

const POLL_MS = 500;

/** Call just before the change. What an earlier attempt took down is still owed. */
export async function noteBaseline(run: Run, machine: TrackedMachine): Promise<void> {
  const { stored, observed } = machine;
  const workloads = await run.state.workloads();
  const pods = workloads.podsOn(nameOf(observed.node ?? {}));
  const serves = (pod: V1Pod) =>
    isServing(pod, run.services.clock.now()) || (isCutOff(run, pod) && !hasStoppedContainer(pod));
  const serving = pods.filter((pod) => serves(pod) && !runsToCompletion(pod));
  const ready = { ...stored.baseline?.ready };
  for (const [name, { length }] of Map.groupBy(serving, entryOf))
    if (name) ready[name] = Math.max(length, ready[name] ?? 0);
  const siblings = Object.keys(ready).flatMap((name) => workloads.podsOf(name));
  const { rollout, drain } = run.config.spec;
  const replacements = {
    after: stored.baseline?.replacements?.after ?? siblings.reduce((at, pod) => Math.max(at, createdAt(pod)), 0),
    until: run.services.clock.now() + rollout.joinTimeout + drain.timeout,
  };
  const isOfPatch = machine.activity.action === "patch" || undefined;
  stored.baseline = { ...stored.baseline, ready, replacements, isOfPatch, taints: ownTaints(machine) };
}

/** The Node's taints, but for those that a change in place has added. */
function ownTaints({ stored: { baseline }, observed }: TrackedMachine): V1Taint[] {
  const isOwn = (key: string) =>
    (baseline?.taints?.map(taintKey).includes(key) ?? true) && !baseline?.addedTaints?.includes(key);
  const own = observed.node?.spec?.taints?.filter((taint) => isOwn(taintKey(taint))) ?? [];
  return own.map(({ key, effect }) => ({ key, effect }));
}

/** Waits until the changed Node takes pods again, with no taint that it did not have. */
export async function awaitBackInService(run: Run, machine: TrackedMachine, signal: AbortSignal): Promise<void> {
  const { stored, observed } = machine;
  const until = run.services.clock.now() + run.config.spec.rollout.joinTimeout;
  const expected = stored.baseline?.taints ?? ownTaints(machine);
  try {
    await awaitInitialized(run, machine, until, signal, [CORDON_TAINT, CLOSED_TAINT, ...expected]);
  } finally {
    // A run that was stopped may not have seen them yet.
    if (!signal.aborted && stored.baseline) {
      const lasting = observed.node?.spec?.taints?.filter((taint) => !isPassing(taint)).map(taintKey);
      const addedTaints = lasting?.filter((key) => !expected.map(taintKey).includes(key));
      stored.baseline = { ...stored.baseline, taints: undefined, addedTaints };
    }
  }
}

/** Waits until `down` returns no pod. At `drain.timeout` it throws with each pod's reason. */
export async function awaitReadyAgain(run: Run, machine: TrackedMachine, down: () => V1Pod[]): Promise<void> {
  const { config, services, rollout } = run;
  const { timeout, awaitWorkloads } = config.spec.drain;
  if (!awaitWorkloads) return;
  if (down().length > 0) services.log.progress(`waiting for the pods that ran on ${machine.name} before the change`);
  const options = { until: services.clock.now() + timeout, signal: rollout.halted, pollMs: POLL_MS };
  const workloads = await run.state.workloads();
  // A watch that has fallen behind shows no pod down either.
  const arePodsUp = async (node: V1Node | undefined) =>
    down().length === 0 && (!node || (await workloads.isCurrentOn(nameOf(node)))) && down().length === 0;
  if (await watchNode(run, machine, options, arePodsUp)) return;
  const reasons = abridged(down().map(describeUnready), 10, "\n  ") || "the watch on Pods has not caught up";
  throw new Error(`pods that ran before the change were not Ready within ${formatDuration(timeout)}\n  ${reasons}\n`);
}

/** Ends a change whose Node is back in service, once the pods that stayed through its drain are Ready too. */
export async function passBaseline(run: Run, machine: TrackedMachine, { wasDrained = true } = {}): Promise<void> {
  const { stored } = machine;
  const { baseline = { ready: {} } } = stored;
  const workloads = await run.state.workloads();
  // A restart under the pods has waited for all but the static ones.
  const owed = wasDrained ? baseline : staticPodsOf(baseline);
  const awaitPods = () => awaitReadyAgain(run, machine, () => missingPods(run, workloads, machine, owed));
  if (wasDrained || Object.keys(owed.ready).length > 0)
    await runStep(machine, "workloads", run.rollout.halted, awaitPods);
  stored.baseline = undefined;
  run.rollout.changedInPlace.set(machine, baseline.ready);
}

/**
 * Repeats the check of each change that a failed or killed run left unchecked. Pods may also start and crash later, so
 * the first Node that this run changed is looked at before each further step, and all of them at its end.
 */
export async function requireEarlierChanges(run: Run, before: "upgrade" | "patch" | "end"): Promise<void> {
  const { config, services, state, rollout } = run;
  if (config.purpose !== "update") return;
  for (const [machine, ready] of rollout.changedInPlace) {
    if (!machine.activity.action && hasRelapsed(run, await state.workloads(), machine, ready)) {
      machine.stored.baseline = { ready };
      await state.record.save(services.api);
    }
    if (before !== "end") break;
  }
  const { version, patch } = config.spec;
  // Another version, template or patch may be what mends it. A failed patch is tried again first, and checked then.
  const isAsWanted = ({ stored, observed: { node } }: TrackedMachine) =>
    stored.revision === state.template.revision &&
    isAtVersion(versionOf(node, version) ?? "", version) &&
    !(before === "patch" && lacksPatch(node, patch));
  const isUnchecked = (machine: TrackedMachine) =>
    machine.stored.baseline && !machine.stored.patchTried && !machine.activity.action && isAsWanted(machine);
  for (const machine of state.machines.serving().filter(isUnchecked))
    await runStep(machine, "workloads", rollout.halted, () => requireBaseline(run, machine));
}

/** Whether a pod crashes there, and most of its workload's pods on changed Nodes are down, be it the only one. */
function hasRelapsed(run: Run, workloads: Workloads, machine: TrackedMachine, ready: Baseline["ready"]): boolean {
  const isOnChangedNode = (pod: V1Pod) => run.state.machines.onNodeNamed(pod.spec?.nodeName)?.activity.isNew;
  return missingPods(run, workloads, machine, { ready }).some((pod) => {
    const alike = hasRestarted(pod) ? workloads.podsOf(workloadOf(pod) ?? "").filter(isOnChangedNode) : [];
    return alike.filter(isPodReady).length < alike.length / 2;
  });
}

async function requireBaseline(run: Run, machine: TrackedMachine): Promise<void> {
  const { config, state, rollout } = run;
  const { stored, observed } = machine;
  const { baseline = { ready: {} } } = stored;
  const { taints, addedTaints } = baseline;
  const workloads = await state.workloads();
  await awaitReadyAgain(run, machine, () => missingPods(run, workloads, machine, baseline));
  if (!isReady(observed.node)) return;
  if (config.spec.drain.awaitWorkloads && (taints ?? addedTaints?.length))
    await awaitBackInService(run, machine, rollout.halted);
  stored.baseline = undefined;
}
