// No drain moves a DaemonSet's pod, so no successor shows whether it runs on the Nodes that remain.
import type { V1DaemonSet, V1Node, V1Pod } from "@kubernetes/client-node";
import { createdAt, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { nodeOfDaemon, repelsPods, targetsNode, tolerates } from "../../kube/scheduling.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isOwnedBy, isPodReady, isTerminating } from "../drain/podRules.js";
import { describeUnready, hasRestarted, hasStarted, reportedReadyAt } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import { removesAllCapacity } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import type { Baseline, TrackedMachine } from "../model/machine.js";
import { stateOf } from "../model/nodeState.js";
import { isConditionTaint } from "../model/taints.js";
import { type Cause, isProgramCause } from "../plan/types.js";
import { isOfTarget, type Pool } from "../state/poolState.js";
import { watchNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { setStatus } from "./steps.js";

export const DAEMON_POLL_MS = 500;
// Nothing says that a delete is part of a rename. A pool that has stood for longer is taken to be unrelated.
const NEW_POOL_MS = 86_400_000;

/** Why, for each DaemonSet that is or was Ready on the pool's other Nodes and targets this one, it is not Ready here. */
export async function unreadyDaemonSets(
  { config, services: { clock }, state, rollout }: Run,
  machine: TrackedMachine,
  node: V1Node,
): Promise<string[]> {
  const workloads = await state.workloads();
  const isOnOtherMachine = (pod: V1Pod) =>
    ![undefined, machine].includes(state.machines.onNodeNamed(pod.spec?.nodeName));
  const here = workloads.podsOn(nameOf(node)).filter((pod) => !isTerminating(pod));
  const runs = (pod: V1Pod) => (rollout.canaryPassed ? hasStarted(pod, clock.now()) : workloads.isRunning(pod));
  // On a host that is joined again, the pods of its earlier Node look Ready until the new kubelet reports on them.
  const { phase, requestedAt, baseline } = machine.stored;
  const hasStaleStatus = (pod: V1Pod) =>
    phase === "starting" &&
    machine.activity.isNew &&
    Math.max(createdAt(pod), reportedReadyAt(pod)) < createdAt(node) &&
    workloads.readySince(pod) < requestedAt;
  const reasons: string[] = [];
  // Without surge, the last Node on which it was Ready may have gone.
  const drained = state.machines.all().length === 1 || state.template.traits.names ? rollout.drainedDaemons : undefined;
  for (const name of new Set([
    ...workloads.names().filter((name) => name.includes("DaemonSet")),
    ...(drained?.keys() ?? []),
  ])) {
    const own = here.filter((pod) => workloadOf(pod) === name);
    if (own.some((pod) => runs(pod) && !hasStaleStatus(pod))) continue;
    if (rollout.downDaemons.get(nameOf(node))?.includes(name)) continue;
    // A Node that is changed in place is compared with itself.
    if (baseline && !(config.spec.drain.awaitWorkloads && baseline.ready[name])) continue;
    const elsewhere = workloads.podsOf(name).find((pod) => isPodReady(pod) && isOnOtherMachine(pod));
    const proof = elsewhere ?? drained?.get(name) ?? (baseline && own[0]);
    if (!proof) continue;
    if (!own[0] && !(isOwnedBy(proof, "DaemonSet") && targets(await workloads.daemonSetOf(proof), node))) continue;
    const pod = own[0] ?? workloads.podsOf(name).find((pod) => !pod.spec?.nodeName);
    if (pod && hasStarted(pod, clock.now())) reasons.push(`${name} has only just started`);
    else reasons.push(pod ? `${name}: ${describeUnready(pod)}` : `${name} has no pod on it`);
  }
  return reasons;
}

function targets(daemonSet: V1DaemonSet | undefined, node: V1Node): boolean {
  const spec = daemonSet?.spec?.template.spec;
  const taints = node.spec?.taints?.filter((taint) => repelsPods(taint) && !isConditionTaint(taint)) ?? [];
  return (
    !!daemonSet &&
    !daemonSet.metadata?.deletionTimestamp &&
    targetsNode(spec, node) &&
    taints.every((taint) => spec?.tolerations?.some((toleration) => tolerates(toleration, taint)))
  );
}

/** The machines that this run has brought into service, the canary first. */
export const newMachines = ({ state }: Pool): TrackedMachine[] =>
  state.machines.serving().filter(({ activity }) => activity.isNew && !activity.action);

/** A DaemonSet may start on the canary and crash later, so it is checked for each old machine, in a retry too. */
export async function recheckCanary(run: Run, old: TrackedMachine, cause: Cause, signal: AbortSignal): Promise<void> {
  const isReplaced = old.activity.action === "delete" && isProgramCause(cause) && !old.stored.staged;
  if (!isReplaced || !run.config.spec.drain.awaitWorkloads) return;
  const isEarlierCanary = (machine: TrackedMachine) => !machine.activity.action && isOfTarget(run, machine);
  const canary = newMachines(run)[0] ?? run.state.machines.serving().find(isEarlierCanary);
  if (!canary) return;
  await requireDaemonSets(run, [canary], signal).catch((error: unknown) => {
    if (!signal.aborted) canary.stored.unproven = true;
    throw error;
  });
}

/** Waits for the pool's DaemonSets to run on these machines, for up to `drain.timeout`. */
export async function requireDaemonSets(run: Run, machines: TrackedMachine[], signal: AbortSignal): Promise<void> {
  const options = { until: run.services.clock.now() + run.config.spec.drain.timeout, signal, pollMs: DAEMON_POLL_MS };
  for (const machine of machines) {
    let reasons: string[] = [];
    await watchNode(run, machine, options, async (node) => {
      reasons = node && isReady(node) && !machine.activity.action ? await unreadyDaemonSets(run, machine, node) : [];
      return reasons.length === 0;
    });
    if (reasons.length > 0) throw new Error(`DaemonSets do not run on ${machine.name}: ${abridged(reasons, 5, "; ")}`);
  }
}

const daemonsOn = (workloads: Workloads, nodeName: string) =>
  workloads.podsOn(nodeName).filter((pod) => isDaemon(pod) && isPodReady(pod) && !isTerminating(pod));

/** Call before a drain, since the Node's own pods may be the last sign that a DaemonSet worked. */
export async function noteDaemonSets({ state, rollout }: Run, nodeName: string): Promise<void> {
  const workloads = await state.workloads();
  for (const pod of daemonsOn(workloads, nodeName)) rollout.drainedDaemons.set(workloadOf(pod) ?? "", pod);
  const down = workloads.podsOn(nodeName).filter((pod) => isDaemon(pod) && !isPodReady(pod) && hasRestarted(pod));
  // Where the template may be to blame, its successor has to do better.
  if (down.length > 0 && !state.machines.onNodeNamed(nodeName)?.stored.staged)
    rollout.downDaemons.set(
      nodeName,
      down.flatMap((pod) => workloadOf(pod) ?? []),
    );
  const { data } = state.record;
  if (data.rollingOut && state.machines.all().length === 1) data.oldDaemonSets = [...rollout.drainedDaemons.keys()];
}

const oneOfEach = (names: Iterable<string>): Baseline => ({
  ready: Object.fromEntries([...names].map((name) => [name, 1])),
});

/** For a pool whose only Node an interrupted run has deleted, so that nothing else shows what ran there. */
export function inheritDaemonSets(run: Run): void {
  const { oldDaemonSets } = run.state.record.data;
  if (!oldDaemonSets || run.config.purpose !== "update" || run.rollout.drainedDaemons.size > 0) return;
  for (const machine of run.state.machines.serving())
    if (isOfTarget(run, machine)) machine.stored.baseline ??= oneOfEach(oldDaemonSets);
}

/** The new pool of a rename had no canary, so the old one waits for each of its own DaemonSets to run there. */
export async function requireDaemonSetsOnNewerPools(
  run: Run,
  machine: TrackedMachine,
  nodeName: string,
): Promise<void> {
  const { config, services, state, rollout } = run;
  if (config.purpose !== "delete" || removesAllCapacity(config) || !config.spec.drain.awaitWorkloads) return;
  const workloads = await state.workloads();
  const { data } = state.record;
  const poolOf = (node: V1Node | undefined) => node?.metadata?.labels?.[LABEL.pool];
  const born = Math.max(
    createdAt(machine.observed.node ?? {}),
    (data.deleteRefusedAt ?? services.clock.now()) - NEW_POOL_MS,
  );
  const older = new Set(state.nodes.all().flatMap((node) => (createdAt(node) < born ? [poolOf(node)] : [])));
  const isOnNewerPool = (pod: V1Pod) => {
    const node = state.nodes.get(nodeOfDaemon(pod));
    const pool = poolOf(node);
    const stays = node && isReady(node) && !stateOf(node).marks.includes("deleting");
    return pool && pool !== config.owner && !older.has(pool) && stays && !isTerminating(pod);
  };
  const failing = (name: string) => {
    const pods = workloads.podsOf(name).filter(isOnNewerPool);
    const runs = pods.some((pod) => hasStarted(pod, services.clock.now()));
    return runs ? [] : pods.slice(0, 1).map((pod) => `${name}: ${describeUnready(pod)}`);
  };
  const until = services.clock.now() + config.spec.drain.timeout;
  for (;;) {
    const reasons = daemonsOn(workloads, nodeName).flatMap((pod) => failing(workloadOf(pod) ?? ""));
    if (reasons.length === 0) return;
    if (services.clock.now() >= until)
      throw new Error(`its DaemonSets do not run on a newer pool: ${abridged(reasons, 5, "; ")}`);
    // Someone may stop the run during this wait.
    if (data.deleteRefusedAt === undefined) {
      data.deleteRefusedAt = services.clock.now();
      await state.record.save(services.api);
    }
    setStatus(rollout, machine, `waiting for ${reasons[0]}`);
    await sleep(services.clock, DAEMON_POLL_MS, rollout.halted);
  }
}

/** At the end of a run, for the DaemonSets of the Nodes that it drained. */
export async function checkDrainedDaemonSets(run: Run): Promise<void> {
  const { config, services, state, rollout } = run;
  if (rollout.drainedDaemons.size === 0 || removesAllCapacity(config)) return;
  // Without surge, the last machines come when no old one is left. They stay, since they run the other pods.
  const isUnchecked = ({ activity }: TrackedMachine) => activity.isUnchecked || state.machines.all().length === 1;
  for (const canary of rollout.hasBegun ? newMachines(run).filter(isUnchecked) : []) {
    await requireDaemonSets(run, [canary], rollout.halted).catch((error: unknown) => {
      // A retry has no old Node to compare it with.
      const down = rollout.downDaemons.get(nameOf(canary.observed.node ?? {}));
      canary.stored.baseline = oneOfEach([...rollout.drainedDaemons.keys()].filter((name) => !down?.includes(name)));
      throw error;
    });
  }
  // One may select a label that someone set on the old Nodes by hand.
  const stays = (pod: V1Pod) => {
    const name = pod.spec?.nodeName ?? "";
    return !!name && !isTerminating(pod) && (!rollout.deletedNodes.has(name) || !!state.machines.onNodeNamed(name));
  };
  const lost = [...rollout.drainedDaemons.keys()].filter((name) => !rollout.watchedPods?.podsOf(name).some(stays));
  if (lost.length > 0)
    services.log.warn(`These have no pod left, so check which Nodes they select and tolerate: ${abridged(lost)}.`);
}
