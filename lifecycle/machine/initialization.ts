// What a Ready Node still needs before old machines are given up for it.
import type { V1DaemonSet, V1Node, V1Taint } from "@kubernetes/client-node";
import { workloadOf } from "../drain/controllers.js";
import { isOwnedBy, isPodReady, isTerminating } from "../drain/podRules.js";
import { describeUnready, hasStarted } from "../drain/podStatus.js";
import { isReady } from "../health/conditions.js";
import { nameOf } from "../../kube/kinds.js";
import { repelsPods, targetsNode, tolerates } from "../../kube/scheduling.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Run } from "../pool/run.js";
import { taintKey } from "../model/nodeState.js";
import { isStartupTaint, lastingTaints } from "../model/taints.js";

const isConditionTaint = ({ key }: V1Taint) => key.startsWith("node.kubernetes.io/");

/** The taints that keep pods off this Node, although neither `taints` nor the pool's other Nodes have them. */
export function unexpectedTaints(run: Run, member: TrackedMachine, expected: V1Taint[]): V1Taint[] {
  const known = new Set([...lastingTaints(run.spec), ...expected].map(taintKey));
  const suspects = member.node?.spec?.taints?.filter((taint) => repelsPods(taint) && !known.has(taintKey(taint))) ?? [];
  if (suspects.length === 0) return [];
  const old = run.roster
    .all()
    .filter((other) => other !== member && other.entry.phase === "serving" && !other.fresh && isReady(other.node));
  return suspects.filter((taint) => {
    const hasIt = ({ node }: TrackedMachine) =>
      node?.spec?.taints?.some((other) => taintKey(other) === taintKey(taint));
    if (isConditionTaint(taint)) return true;
    // One old Node may have a start-up taint just now, as when its agent restarts.
    return isStartupTaint(run.spec, taint) ? old.length === 0 || !old.every(hasIt) : !old.some(hasIt);
  });
}

/** Why, for each DaemonSet that is Ready on the pool's other Nodes and targets this one, it is not Ready here. */
export async function unreadyDaemonSets(run: Run, member: TrackedMachine, node: V1Node): Promise<string[]> {
  const workloads = await run.workloads();
  const isOnOtherMember = (nodeName = "") => ![undefined, member].includes(run.roster.ofNode(run.nodes.get(nodeName)));
  const here = workloads.podsOn(nameOf(node)).filter((pod) => !isTerminating(pod));
  const reasons: string[] = [];
  for (const name of workloads.names().filter((name) => name.includes("DaemonSet"))) {
    const own = here.filter((pod) => workloadOf(pod) === name);
    if (own.some((pod) => (run.canaryPassed ? hasStarted(pod, run.clock.now()) : workloads.isRunning(pod)))) continue;
    const proof = workloads.podsOf(name).find((pod) => isPodReady(pod) && isOnOtherMember(pod.spec?.nodeName));
    if (!proof) continue;
    if (!own[0] && !(isOwnedBy(proof, "DaemonSet") && targets(await workloads.daemonSetOf(proof), node))) continue;
    const pod = own[0] ?? workloads.podsOf(name).find((pod) => !pod.spec?.nodeName);
    if (pod && hasStarted(pod, run.clock.now())) reasons.push(`${name} has only just started`);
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
