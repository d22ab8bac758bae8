import type { MachinePromise } from "../../providers/contract.js";
import { sleep } from "../../support/clock.js";
import { isReporting } from "../health/conditions.js";
import { Nodes, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { lookFor } from "../state/inventory.js";
import { infoOf, mayBeUnlistedYet, type TrackedMachine } from "../model/machine.js";
import type { Run } from "../pool/run.js";
import { markNode } from "./nodeWrites.js";
import { changeMachine } from "../model/providerCall.js";
import { watchNode } from "./registration.js";
import { setStatus } from "./steps.js";

const RELIST_MS = 3000;

/** Deletes a machine that carries no pods, and then every trace of it. */
export async function terminateMachine(run: Run, member: TrackedMachine, promise?: MachinePromise): Promise<void> {
  const isInventory = run.template.traits.names !== undefined;
  // Deleting what no list shows yet would succeed, and leave the machine behind.
  while (!promise && !isInventory && mayBeUnlistedYet(member, run.clock.now())) {
    setStatus(run, member, `making sure that ${member.name} does not exist`);
    await sleep(run.clock, RELIST_MS, run.signal);
    await lookFor(run, member);
  }
  setStatus(run, member, `deleting ${member.name}`);
  const { phase } = member.entry;
  member.entry.phase = "deleting";
  await run.record.save(run.api).catch((error: unknown) => {
    // No delete was sent, so its cordon can be undone.
    member.entry.phase = phase;
    throw error;
  });

  const call = (work: (signal: AbortSignal) => Promise<void>) => run.limitDeletes(() => changeMachine(run, work));
  if (promise) await call((signal) => promise.cleanup(signal));
  // A host that is not listed as ours may be someone else's by now.
  else if (member.listed || (!isInventory && !isKnownByNodeOnly(member))) {
    for (const machine of [infoOf(run.owner, member), ...(member.duplicates ?? [])]) {
      await call((signal) => member.source.provider.delete(machine, signal));
    }
  }
  if (!isInventory && member.node && !isReporting(member.node)) await releaseVolumes(run, member);
  await forgetMachine(run, member);
}

// A label on a Node is no proof that a machine of that name is ours.
const isKnownByNodeOnly = ({ entry }: TrackedMachine) => entry.requestedAt === 0 && !entry.listed;

/** Without the `out-of-service` taint, Kubernetes waits six minutes before it detaches a dead Node's volumes. */
async function releaseVolumes(run: Run, member: TrackedMachine): Promise<void> {
  member.terminated = true;
  await markNode(run, member, member.marks);
  setStatus(run, member, `waiting for the volumes of ${member.name} to detach`);
  const until = run.clock.now() + run.spec.drain.volumeTimeout;
  await watchNode(run, member, { until, signal: run.signal }, (node) => !node?.status?.volumesAttached?.length);
}

/** The Node goes only now, or its kubelet could register again; and the name last, or a successor could inherit it. */
export async function forgetMachine(run: Run, member: TrackedMachine): Promise<void> {
  const { api } = run;
  const nodes = new Map([...run.nodes.indexed(member.name), member.node].map((node) => [node && uidOf(node), node]));
  for (const [uid, node] of nodes) if (node) await api.delete(Nodes, refOf(node), { uid }).catch(ignoring(409));
  await run.tokens.revoke(api, member.name);
  run.roster.remove(member);
  await run.record.save(api);
}
