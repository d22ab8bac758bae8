// No drain moves a DaemonSet's pod, so no successor shows whether it runs on the Nodes that remain.
import type { V1DaemonSet, V1Node, V1Pod } from "@kubernetes/client-node";
import { createdAt, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { repelsPods, targetsNode, tolerates } from "../../kube/scheduling.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isOwnedBy, isPodReady, isTerminating } from "../drain/podRules.js";
import { describeUnready, hasStarted, reportedReadyAt } from "../drain/podStatus.js";
import type { Workloads } from "../drain/workloads.js";
import type { TrackedMachine } from "../model/machine.js";
import { isConditionTaint } from "../model/taints.js";
import { type Cause, isProgramCause } from "../plan/types.js";
import { isOfTarget, type Pool } from "../state/poolState.js";
import { watchNode } from "./node.js";
import { isCutOff, isUnsettled } from "./reconnect.js";
import type { Run } from "./rolloutState.js";

export const DAEMON_POLL_MS = 500;

/** Why, for each DaemonSet that is or was Ready on the pool's other Nodes and targets this one, it is not Ready here. */
export async function unreadyDaemonSets(run: Run, machine: TrackedMachine, node: V1Node): Promise<string[]> {
  const {
    config,
    services: { clock },
    state,
    rollout,
  } = run;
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
    const elsewhere = workloads.podsOf(name).find((pod) => isRunning(run, pod) && isOnOtherMachine(pod));
    const proof = elsewhere ?? drained?.get(name) ?? (baseline && own[0]);
    if (!proof) continue;
    if (!own[0] && !(isOwnedBy(proof, "DaemonSet") && targets(await workloads.daemonSetOf(proof), node))) continue;
    const pod = own[0] ?? workloads.podsOf(name).find((pod) => !pod.spec?.nodeName);
    if (pod && hasStarted(pod, clock.now())) reasons.push(`${name} has only just started`);
    else reasons.push(pod ? `${name}: ${describeUnready(pod)}` : `${name} has no pod on it`);
  }
  return reasons;
}

const isRunning = (pool: Pool, pod: V1Pod) => isPodReady(pod) || isCutOff(pool, pod);

export function targets(daemonSet: V1DaemonSet | undefined, node: V1Node): boolean {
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

export const needsSoundCanary = ({ config }: Pool, old: TrackedMachine, cause: Cause): boolean =>
  config.spec.drain.awaitWorkloads && old.activity.action === "delete" && isProgramCause(cause) && !old.stored.staged;

/** A DaemonSet may start on the canary and crash later, so it is checked for each old machine, in a retry too. */
export async function recheckCanary(run: Run, old: TrackedMachine, cause: Cause, signal: AbortSignal): Promise<void> {
  if (!needsSoundCanary(run, old, cause)) return;
  const isEarlierCanary = (machine: TrackedMachine) => !machine.activity.action && isOfTarget(run, machine);
  const canary = newMachines(run)[0] ?? run.state.machines.serving().find(isEarlierCanary);
  if (!canary) return;
  await requireDaemonSets(run, [canary], signal).catch((error: unknown) => {
    if (!signal.aborted) canary.stored.unproven ||= true;
    throw error;
  });
}

/** Waits for the pool's DaemonSets to run on these machines, for up to `drain.timeout`. */
export async function requireDaemonSets(run: Run, machines: TrackedMachine[], signal: AbortSignal): Promise<void> {
  const options = { until: run.services.clock.now() + run.config.spec.drain.timeout, signal, pollMs: DAEMON_POLL_MS };
  for (const machine of machines) {
    let reasons: string[] = [];
    await watchNode(run, machine, options, async (node) => {
      // What did not run before the Node went down does not run now.
      if (reasons.length > 0 && node && !isReady(node) && isUnsettled(run, node)) return false;
      reasons = node && isReady(node) && !machine.activity.action ? await unreadyDaemonSets(run, machine, node) : [];
      return reasons.length === 0;
    });
    if (reasons.length > 0) throw new Error(`DaemonSets do not run on ${machine.name}: ${abridged(reasons, 5, "; ")}`);
  }
}

export const daemonsOn = (pool: Pool, workloads: Workloads, nodeName: string): V1Pod[] =>
  workloads.podsOn(nodeName).filter((pod) => isDaemon(pod) && isRunning(pool, pod) && !isTerminating(pod));
