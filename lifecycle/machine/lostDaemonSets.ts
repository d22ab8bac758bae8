// A DaemonSet can lose pods through a run that evicts none of them: by preemption, or by its own stuck update.
import { nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import type { Preemption } from "../drain/disruptions.js";
import { isActive, isDaemon, isOwnedBy } from "../drain/podRules.js";
import { describeUnready } from "../drain/podStatus.js";
import { removesAllCapacity } from "../model/config.js";
import type { PreemptedDaemon, TrackedMachine } from "../model/machine.js";
import { DAEMON_POLL_MS, newMachines, targets } from "./daemonSets.js";
import type { Run } from "./rolloutState.js";

/** Records a victim at once, since a retry could not tell it from a pod that was down before. */
export function notePreemptedDaemon({ services, state, rollout }: Run, preemption: Preemption): void {
  const [victim] = daemonIn(preemption);
  const { stored } = state.machines.onNodeNamed(preemption.forPodsOf) ?? {};
  if (!victim || !stored) return;
  const isOther = ({ workload, node }: PreemptedDaemon) => workload !== victim.workload || node !== victim.node;
  stored.preempted = [...(stored.preempted?.filter(isOther) ?? []), victim];
  state.record.save(services.api).catch(rollout.fail);
}

/** Keeps a drained machine while a DaemonSet's pod that was preempted for its pods is down, in a retry too. */
export async function requirePreemptedDaemonSets(run: Run, { stored }: TrackedMachine): Promise<void> {
  // Their Nodes' own drains will make room.
  const stays = ({ node }: PreemptedDaemon) => !run.state.machines.onNodeNamed(node)?.activity.marks.avoided;
  const victims = stored.preempted?.filter(stays) ?? [];
  if (victims.length > 0) await awaitNoReasons(run, () => whyStillPreempted(run, victims));
}

/** For the end of a run. An unattended one must be free for the next notice, so it only warns. */
export async function checkLostDaemonSets(run: Run): Promise<void> {
  const { config, services } = run;
  const victims = () => run.rollout.openDisruptions?.preempted.flatMap(daemonIn) ?? [];
  const reasonsNow = async () => [...(await whyStillPreempted(run, victims())), ...whyNoneLeft(run)];
  if (config.purpose !== "repair" && !config.isAgent) return awaitNoReasons(run, reasonsNow);
  const reasons = await reasonsNow();
  if (reasons.length > 0) services.log.warn(`${describeLosses(reasons)}.`);
}

const daemonIn = ({ pod, ...cause }: Preemption): PreemptedDaemon[] =>
  isOwnedBy(pod, "DaemonSet") ? [{ workload: workloadOf(pod) ?? "", node: pod.spec?.nodeName ?? "", ...cause }] : [];

async function whyStillPreempted(run: Run, victims: PreemptedDaemon[]): Promise<string[]> {
  const reasons: string[] = [];
  for (const { workload, node: nodeName, forPodsOf, movedWorkloads } of victims) {
    const node = run.state.nodes.get(nodeName);
    if (!node || !isReady(node) || node.spec?.unschedulable) continue;
    const workloads = await run.state.workloads();
    const there = workloads.podsOn(nodeName).filter(isActive).map(workloadOf);
    // Any priority class may preempt, so a victim counts only where a moved pod has taken its place.
    const hasMovedIn = movedWorkloads?.some((moved) => there.includes(moved)) ?? true;
    const [pod] = workloads.podsOf(workload);
    if (!pod || !hasMovedIn || there.includes(workload)) continue;
    if (targets(await workloads.daemonSetOf(pod), node))
      reasons.push(`${workload} was preempted on ${nodeName} for a pod from ${forPodsOf}; give it a higher priority`);
  }
  return [...new Set(reasons)];
}

/** A new Node gets a DaemonSet's latest revision, even if only an older one starts. */
function whyNoneLeft(run: Run): string[] {
  const { hasBegun, watchedPods: workloads, daemonSetsAtFirst } = run.rollout;
  if (!hasBegun || !workloads) return [];
  const nodes = newMachines(run).flatMap(({ observed }) =>
    observed.node && isReady(observed.node) ? observed.node : [],
  );
  const pods = nodes.flatMap((node) => workloads.podsOn(nameOf(node)).filter(isDaemon));
  return [...new Map(pods.map((pod) => [workloadOf(pod) ?? "", pod]))]
    .filter(([name]) => daemonSetsAtFirst?.has(name) && workloads.hasGoneDown(name))
    .map(([name, pod]) => `${name} has no Ready pod left: ${describeUnready(pod)}`);
}

const describeLosses = (reasons: string[]) => `DaemonSets have lost pods: ${abridged(reasons, 5, "; ")}`;

async function awaitNoReasons({ config, services, rollout }: Run, reasonsNow: () => Promise<string[]>): Promise<void> {
  const { awaitWorkloads, timeout } = config.spec.drain;
  if (!awaitWorkloads || removesAllCapacity(config)) return;
  const until = services.clock.now() + timeout;
  for (let reasons; (reasons = await reasonsNow()).length > 0;) {
    if (services.clock.now() >= until) throw new Error(describeLosses(reasons));
    await sleep(services.clock, DAEMON_POLL_MS, rollout.halted);
  }
}
