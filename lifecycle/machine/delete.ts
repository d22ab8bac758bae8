import type { V1Pod } from "@kubernetes/client-node";
import { nameOf, Nodes, Pods, refOf, uidOf } from "../../kube/kinds.js";
import { isReady, isReporting } from "../../kube/nodes.js";
import { ignoring } from "../../kube/transport.js";
import type { MachinePromise } from "../../providers/contract.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isDaemon, isFinished } from "../drain/podRules.js";
import { keepsLocalData } from "../model/config.js";
import { hostOf, isAdopted, isPastSaving, mayBeUnlistedYet, setPhase, type TrackedMachine } from "../model/machine.js";
import { wasAdmitted } from "../model/nodeState.js";
import { changeMachine } from "../model/providerCall.js";
import type { Step } from "../plan/types.js";
import { lookFor } from "../state/inventory.js";
import { factsOf, learnLocalVolumes, type Pool } from "../state/poolState.js";
import { releaseHost } from "./adopt.js";
import { drainLeftovers, unlessCancelled, withDrainedNode } from "./cordonAndDrain.js";
import { cancelDrain, requireSpare } from "./drainScope.js";
import { awaitFreshWatches, freshnessFromNow } from "./freshness.js";
import { markNode, watchNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { sendDelete } from "./sendDelete.js";
import { DrainCancelled, recordEvent, runStep, setStatus } from "./steps.js";

const RELIST_MS = 3000;
const LOOKS_IN_DOUBT = 3;

/** Drains a machine where the step says so, terminates it, and removes its Node. */
export async function deleteMachine(run: Run, machine: TrackedMachine, step: Step): Promise<void> {
  const { services, state, rollout } = run;
  const { stored, observed } = machine;
  const { node } = observed;
  const host = hostOf(machine);
  const isDrained = step.drain && !!node;
  const wasReporting = isReporting(node);
  const wasServing = stored.phase === "serving";
  const terminate = async (isFresh = freshnessFromNow(run)) => {
    const ranPods = isDrained || ((!node || wasAdmitted(node)) && claimsInDoubt(run, machine).length === 0);
    const claims = state.localVolumes?.claimsLostWith(host) ?? [];
    const isLost = isPastSaving(machine) || (!isDrained && !observed.listed);
    // A fixed host that is out of reach may still run its pods, and a drained one has only those that belong there.
    const mayKeepPods = !!state.template.traits.names && (isDrained || isLost || observed.info?.state === "unknown");
    const whyInUse = () => {
      if (!isDrained) return !wasReporting && isReporting(observed.node) ? "its kubelet is back" : undefined;
      return isReady(observed.node) && !observed.node?.spec?.unschedulable ? "it is back in service" : undefined;
    };
    const confirm = async () => {
      const wasFresh = isFresh();
      await awaitFreshWatches(run, services.signal);
      if (!isLost && !(wasFresh && isFresh())) cancelDrain(machine, "the cluster may have changed");
      const reason = whyInUse();
      if (reason) cancelDrain(machine, reason);
      if (isDrained && wasServing) requireSpare(run, machine, step);
      if (isDrained) rollout.deletedNodes.add(nameOf(node));
      announce(run, machine, step, claims);
    };
    await runStep(machine, "delete", services.signal, () => terminateMachine(run, machine, { confirm, whyInUse }));
    // Without a Node of its own, the name may be another machine's by now.
    if (host && ranPods && !mayKeepPods && (node || !state.nodes.get(nameOf(host))))
      await releasePodsOf(run, nameOf(host));
  };
  if (!isDrained) {
    const isFresh = freshnessFromNow(run);
    if (!(await mustStay(run, machine))) await unlessCancelled(run, machine, () => terminate(isFresh));
  } else if (stored.phase === "serving" || rollout.drainedFor.has(machine))
    await withDrainedNode(run, machine, step, terminate);
  else if (await drainLeftovers(run, machine, rollout.halted, step.cause))
    await unlessCancelled(run, machine, terminate);
}

function announce(run: Run, machine: TrackedMachine, step: Step, claims: string[]): void {
  const { services, state } = run;
  const { name, observed } = machine;
  if (step.repair) state.record.data.repairs.push(services.clock.now());
  if (!isReady(observed.node)) state.suspectHosts.add(name);
  if (claims.length > 0)
    services.log.warn(`The local volume of PersistentVolumeClaim ${abridged(claims, 50)} is lost with ${name}.`);
  recordEvent(run, machine, "Deleting", `Deleting the machine: ${step.reason}.`);
}

/** The claims that a wrong list would cost, where only a list says that the machine is gone. */
function claimsInDoubt({ config, state }: Pick<Pool, "config" | "state">, machine: TrackedMachine): string[] {
  if (machine.observed.listed || state.template.traits.names || !keepsLocalData(config)) return [];
  return state.localVolumes?.claimsOn(hostOf(machine)) ?? [];
}

/** The last look before a delete with no drain. The plan may have been made before any volume was read. */
async function mustStay(run: Run, machine: TrackedMachine): Promise<boolean> {
  const { name, observed, stored } = machine;
  if (!observed.listed && !stored.listed && !hostOf(machine)) return false;
  await learnLocalVolumes(run.state, [machine]);
  if (observed.listed) return !!factsOf(run, machine).localClaims;
  const claims = () => claimsInDoubt(run, machine);
  for (let look = 0; look < LOOKS_IN_DOUBT && claims().length > 0; look++) await lookAgain(run, machine);
  // No later run would find it again.
  if (run.config.purpose === "delete" && claims().length > 0) {
    throw new Error(
      `The provider does not list ${name}, which holds the local volume of PersistentVolumeClaim ${abridged(claims())}. ` +
        `If the machine is really gone, delete its Node and the claim, and then run again.`,
    );
  }
  return observed.listed;
}

async function lookAgain(run: Run, machine: TrackedMachine): Promise<void> {
  setStatus(run.rollout, machine, `making sure that ${machine.name} does not exist`);
  await sleep(run.services.clock, RELIST_MS, run.services.signal);
  await lookFor(run, machine);
}

interface Termination {
  /** Of a create that has failed. */
  promise?: MachinePromise;
  /** Throws if the delete must not be sent after all. */
  confirm?: () => Promise<void>;
  /** Why a delete that is under way must be given up, if it must. */
  whyInUse?: () => string | undefined;
}

/** Deletes a machine that has no pods, and then every trace of it. */
export async function terminateMachine(
  run: Run,
  machine: TrackedMachine,
  { promise, confirm, whyInUse = () => undefined }: Termination,
): Promise<void> {
  const { services, state, rollout } = run;
  const { name, stored, observed } = machine;
  if (isAdopted(machine)) return releaseHost(run, machine);
  const isFixedHost = state.template.traits.names !== undefined;
  // Deleting what no list shows yet would succeed, and leave the machine behind.
  while (!promise && !isFixedHost && mayBeUnlistedYet(machine, services.clock.now())) await lookAgain(run, machine);
  // If it does exist, it keeps its tags, and the first list that shows it brings it back into the pool.
  const isSpared = claimsInDoubt(run, machine).length > 0;
  setStatus(rollout, machine, `deleting ${name}`);
  const { phase } = stored;
  setPhase(machine, "deleting");
  await state.record
    .save(services.api)
    .then(confirm)
    .catch(async (error: unknown) => {
      // No delete was sent, so its cordon can be undone.
      setPhase(machine, phase);
      if (error instanceof DrainCancelled) await state.record.save(services.api);
      throw error;
    });

  const call = (work: (signal: AbortSignal) => Promise<void>) =>
    rollout.limitDeletes(() => changeMachine(services, work));
  // A label on a Node is no proof that a machine of that name is ours.
  const isKnownByNodeOnly = stored.requestedAt === 0 && !stored.listed;
  if (promise) await call((signal) => promise.cleanup(signal));
  // A host that is not listed as ours may be someone else's by now.
  else if (observed.listed || (!isFixedHost && !isKnownByNodeOnly && !isSpared)) {
    const duplicates = observed.duplicates ?? [];
    await sendDelete(run, machine, whyInUse);
    for (const duplicate of duplicates) await call((signal) => observed.via.provider.delete(duplicate, signal));
  }
  if (!isFixedHost && observed.node && !isReporting(observed.node)) await releaseVolumes(run, machine);
  await state.machines.fetchNode(services.api, machine);
  await forgetMachine(run, machine);
}

/** Without the `out-of-service` taint, Kubernetes waits six minutes before it detaches a dead Node's volumes. */
async function releaseVolumes(run: Run, machine: TrackedMachine): Promise<void> {
  const { clock, signal } = run.services;
  machine.activity.terminated = true;
  await markNode(run, machine, machine.activity.marks);
  setStatus(run.rollout, machine, `waiting for the volumes of ${machine.name} to detach`);
  const until = clock.now() + run.config.spec.drain.volumeTimeout;
  await watchNode(run, machine, { until, signal }, (node) => !node?.status?.volumesAttached?.length);
}

/** The Node goes only now, or its kubelet could register again; and the name last, or a successor could inherit it. */
export async function forgetMachine(
  { services: { api }, state }: Pick<Pool, "services" | "state">,
  machine: TrackedMachine,
): Promise<void> {
  const { name, observed } = machine;
  const nodes = new Map([...state.nodes.indexed(name), observed.node].map((node) => [node && uidOf(node), node]));
  for (const [uid, node] of nodes) if (node) await api.delete(Nodes, refOf(node), { uid }).catch(ignoring(409));
  await state.tokens.revoke(api, name);
  state.machines.remove(machine);
  await state.record.save(api);
}

// Kubernetes takes a minute to collect the pods of a deleted Node, and their controllers replace none until then.
async function releasePodsOf({ services: { api }, state, rollout }: Run, nodeName: string): Promise<void> {
  const isLeft = (pod: V1Pod) => workloadOf(pod) && !isDaemon(pod) && !isFinished(pod);
  for (const pod of (await state.workloads()).podsOn(nodeName).filter(isLeft)) {
    rollout.openDisruptions?.noteDown(workloadOf(pod) ?? "");
    await api.delete(Pods, refOf(pod), { uid: uidOf(pod), gracePeriodSeconds: 0 }).catch(ignoring(403, 409));
  }
}
