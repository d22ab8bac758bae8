// What ran on the Nodes that a run has drained, for when none of them is left to compare with.
import type { V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isPodReady, isTerminating } from "../drain/podRules.js";
import { hasRestarted } from "../drain/podStatus.js";
import { removesAllCapacity } from "../model/config.js";
import type { Baseline, TrackedMachine } from "../model/machine.js";
import { isOfTarget } from "../state/poolState.js";
import { daemonsOn, newMachines, requireDaemonSets } from "./daemonSets.js";
import type { Run } from "./rolloutState.js";

// Time for a Node that has only just joined to get its DaemonSets' pods.
const NEW_PODS_MS = 2000;

/** Call before a drain, since the Node's own pods may be the last sign that a DaemonSet worked. */
export async function noteDaemonSets(run: Run, nodeName: string): Promise<void> {
  const { state, rollout } = run;
  const workloads = await state.workloads();
  const daemonsOf = ({ observed }: TrackedMachine) =>
    observed.node ? daemonsOn(run, workloads, nameOf(observed.node)) : [];
  rollout.daemonSetsAtFirst ??= new Set(state.machines.all().flatMap(daemonsOf).map(workloadOf));
  const running = new Map(daemonsOn(run, workloads, nodeName).map((pod) => [workloadOf(pod) ?? "", pod]));
  for (const [name, pod] of running) rollout.drainedDaemons.set(name, pod);
  const down = workloads.podsOn(nodeName).filter((pod) => isDaemon(pod) && !isPodReady(pod) && hasRestarted(pod));
  // Where the template may be to blame, its successor has to do better.
  const names = state.machines.onNodeNamed(nodeName)?.stored.staged
    ? (rollout.downDaemons.get(nodeName) ?? []).filter((name) => !running.has(name))
    : down.flatMap((pod) => workloadOf(pod) ?? []);
  if (names.length > 0) rollout.downDaemons.set(nodeName, names);
  else rollout.downDaemons.delete(nodeName);
  const { data } = state.record;
  if (data.rollingOut && state.template.traits.names) data.downDaemons = Object.fromEntries(rollout.downDaemons);
  if (data.rollingOut && state.machines.all().length === 1) data.oldDaemonSets = [...rollout.drainedDaemons.keys()];
}

const oneOfEach = (names: Iterable<string>): Baseline => ({
  ready: Object.fromEntries([...names].map((name) => [name, 1])),
});

/** For a pool whose only Node an interrupted run has deleted, so that nothing else shows what ran there. */
export async function inheritDaemonSets(run: Run): Promise<void> {
  const { oldDaemonSets } = run.state.record.data;
  if (!oldDaemonSets || run.config.purpose !== "update" || run.rollout.drainedDaemons.size > 0) return;
  for (const machine of run.state.machines.serving())
    if (isOfTarget(run, machine)) machine.stored.baseline ??= oneOfEach(oldDaemonSets);
  await sleep(run.services.clock, NEW_PODS_MS, run.rollout.halted);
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
  // One may select a label that some tool set on the old Nodes only.
  const stays = (pod: V1Pod) => {
    const name = pod.spec?.nodeName ?? "";
    return !!name && !isTerminating(pod) && (!rollout.deletedNodes.has(name) || !!state.machines.onNodeNamed(name));
  };
  const lost = [...rollout.drainedDaemons.keys()].filter((name) => !rollout.watchedPods?.podsOf(name).some(stays));
  if (lost.length > 0)
    services.log.warn(`These have no pod left, so check which Nodes they select and tolerate: ${abridged(lost)}.`);
}
