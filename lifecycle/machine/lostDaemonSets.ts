// A DaemonSet can lose pods through a run that evicts none of them: by preemption, or by its own stuck update.
import { keyOf, nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isOwnedBy } from "../drain/podRules.js";
import { describeUnready } from "../drain/podStatus.js";
import { removesAllCapacity } from "../model/config.js";
import { DAEMON_POLL_MS, daemonsOn, newMachines, targets } from "./daemonSets.js";
import type { Run } from "./rolloutState.js";

/** Waits for the DaemonSet pods that were preempted for the pods of this Node, or of any. They can run nowhere else. */
export function requirePreemptedDaemonSets(run: Run, drained?: string): Promise<void> {
  const { state, rollout } = run;
  return awaitNoReasons(run, async () => {
    const reasons: string[] = [];
    for (const { pod, forPodsOf } of rollout.openDisruptions?.preempted ?? []) {
      const nodeName = pod.spec?.nodeName ?? "";
      const node = state.nodes.get(nodeName);
      const host = state.machines.onNodeNamed(nodeName);
      if (!isOwnedBy(pod, "DaemonSet") || !node || !isReady(node) || node.spec?.unschedulable) continue;
      // Its Node's own drain will make room.
      if (drained && (drained !== forPodsOf || host?.activity.marks.avoided)) continue;
      const workloads = await state.workloads();
      if (daemonsOn(run, workloads, nodeName).some((other) => workloadOf(other) === workloadOf(pod))) continue;
      if (targets(await workloads.daemonSetOf(pod), node))
        reasons.push(
          `${keyOf(pod)} was preempted on ${nodeName} for a pod from ${forPodsOf}; give its DaemonSet a higher priority`,
        );
    }
    return reasons;
  });
}

/** For the end of a run. A new Node gets a DaemonSet's latest revision, even if only an older one starts. */
export function requireDaemonSetsLeft(run: Run): Promise<void> {
  const workloads = run.rollout.watchedPods;
  return awaitNoReasons(run, () => {
    const nodes = run.rollout.hasBegun ? newMachines(run).flatMap(({ observed }) => observed.node ?? []) : [];
    const pods = nodes.filter(isReady).flatMap((node) => workloads?.podsOn(nameOf(node)).filter(isDaemon) ?? []);
    const down = [...new Map(pods.map((pod) => [workloadOf(pod) ?? "", pod]))].filter(([name]) =>
      workloads?.hasGoneDown(name),
    );
    return Promise.resolve(down.map(([name, pod]) => `${name} has no Ready pod left: ${describeUnready(pod)}`));
  });
}

async function awaitNoReasons({ config, services, rollout }: Run, reasonsNow: () => Promise<string[]>): Promise<void> {
  const { awaitWorkloads, timeout } = config.spec.drain;
  if (!awaitWorkloads || removesAllCapacity(config)) return;
  const until = services.clock.now() + timeout;
  for (let reasons; (reasons = await reasonsNow()).length > 0;) {
    if (services.clock.now() >= until) throw new Error(`DaemonSets have lost pods: ${abridged(reasons, 5, "; ")}`);
    await sleep(services.clock, DAEMON_POLL_MS, rollout.halted);
  }
}
