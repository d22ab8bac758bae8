import type { V1Node } from "@kubernetes/client-node";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isFinished, isTerminating } from "../drain/podRules.js";
import { isReady } from "../health/conditions.js";
import { nameOf, Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { abridged } from "../../support/log.js";
import { hostOf, isGone, type TrackedMachine } from "../model/machine.js";
import type { Step } from "../plan/types.js";
import type { Run } from "../pool/run.js";
import { wasAdmitted } from "../model/nodeState.js";
import { terminateMachine } from "./termination.js";
import { recordEvent, step } from "./steps.js";
import { clearNode, withDrainedNode } from "./cordonAndDrain.js";

/** On a host whose name is used again, the pods of its earlier Node start without being scheduled. */
export const mayRunPods = ({ template }: Run, node: V1Node): boolean => wasAdmitted(node) || !!template.traits.names;

/** Drains a machine where there is anything to drain, deletes it, and removes its Node. */
export async function deleteMachine(run: Run, member: TrackedMachine, retirement: Step): Promise<void> {
  const { entry, node } = member;
  const host = hostOf(member);
  const remove = () => {
    if (retirement.repair) run.record.data.repairs.push(run.clock.now());
    if (!isReady(member.node)) run.suspectHosts.add(member.name);
    const claims = run.localVolumes?.claimsOn(host) ?? [];
    if (claims.length > 0)
      run.log.warn(`The local volume of PersistentVolumeClaim ${abridged(claims, 50)} is lost with ${member.name}.`);
    recordEvent(run, member, "Deleting", `Deleting the machine: ${retirement.reason}.`);
    return step(member, "delete", run.signal, () => terminateMachine(run, member));
  };
  if (!node || isGone(member, run.clock.now())) return remove();
  if (entry.phase === "serving") {
    if (await withDrainedNode(run, member, retirement, remove)) await releasePodsOf(run, nameOf(node));
    return;
  }
  const lives = entry.phase === "starting" || (member.listed && member.info?.state !== "deleting");
  if (!lives || !mayRunPods(run, node) || (await clearNode(run, member, run.halted))) await remove();
}

// Kubernetes takes a minute to collect the pods of a deleted Node, and their controllers replace none until then.
async function releasePodsOf(run: Run, nodeName: string): Promise<void> {
  if (run.template.traits.names) return;
  const left = (await run.workloads()).podsOn(nodeName);
  for (const pod of left.filter(
    (pod) => workloadOf(pod) && !isDaemon(pod) && !isTerminating(pod) && !isFinished(pod),
  )) {
    await run.api.delete(Pods, refOf(pod), { uid: uidOf(pod), gracePeriodSeconds: 0 }).catch(ignoring(403, 409));
  }
}
