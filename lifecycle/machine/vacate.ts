import { sleep } from "../clock.js";
import { drainNode, type DrainScope } from "../drain/drain.js";
import { budgetsAreHopeless } from "../drain/lastWorkers.js";
import { awaitVolumes } from "../drain/volumes.js";
import { isUnreachable } from "../health/conditions.js";
import { nameOf } from "../kube/kinds.js";
import type { Member } from "../pool/member.js";
import { observe, observeAll, wantedOf } from "../pool/observe.js";
import { isAvailable } from "../pool/order.js";
import type { Run } from "../pool/run.js";
import { callHook } from "./callHook.js";
import { markNode } from "./nodeWrites.js";
import { recordEvent, setStatus, step } from "./report.js";

/**
 * Does work on a machine once it carries no pods: the shared budget, the hooks and the drain come first. Resolves to
 * false, with the machine untouched, if the pool can no longer spare it.
 */
export async function whileVacated(
  run: Run,
  member: Member,
  reason: string,
  work: () => Promise<void>,
): Promise<boolean> {
  // A silent Node serves nothing, and the drain whose turn it is may be waiting for the pods that are stuck there.
  const slots = isUnreachable(member.node) ? undefined : run.slots;
  if (slots) setStatus(run, member, `waiting for a turn in rollout.budget ${run.spec.rollout.budget?.name}`);
  const release = await slots?.take();
  try {
    await callHook(run, member, "beforeDrain", run.halted);
    if ((release || run.hooks.beforeDrain) && !canSpare(run, member)) return false;
    recordEvent(run, member, "Draining", `Draining: ${reason}.`);
    await emptyNode(run, member, run.halted);
    await callHook(run, member, "afterDrain", run.halted);
    run.halted.throwIfAborted();
    await work();
    return true;
  } finally {
    await release?.();
  }
}

// The plan allowed this step, but other machines may have failed while it waited.
function canSpare(run: Run, member: Member): boolean {
  const { size, unavailable } = wantedOf(run, run.proven);
  if (size <= unavailable || !isAvailable({ ...observe(run, member), busy: undefined })) return true;
  return observeAll(run).filter((machine) => machine.joined && isAvailable(machine)).length >= size - unavailable;
}

/** Takes the Node out of load balancers, cordons it, evicts its pods and waits for its volumes. */
export function emptyNode(run: Run, member: Member, signal: AbortSignal): Promise<void> {
  return step(member, "drain", signal, async () => {
    const { clock, log, owner } = run;
    signal.throwIfAborted();
    setStatus(run, member, `draining ${member.name}`);
    const nodeName = nameOf(member.node ?? {});
    await markNode(run, member, { ...member.marks, draining: true });
    const excludedAt = clock.now();
    const [workloads, attachments] = await Promise.all([run.workloads(), run.attachments()]);
    const scope: DrainScope = {
      ...{ clock, log, owner, signal, workloads, nodeName },
      api: run.api.with({ signal }),
      spec: run.spec.drain,
      node: () => member.node,
      onNodeChange: (listener) => run.roster.onChange(member, listener),
      budgetsAreHopeless: () => budgetsAreHopeless(run),
      onProgress: (status) => setStatus(run, member, `draining ${member.name}: ${status}`),
    };
    await awaitVolumes(scope, attachments, await drainNode(scope));
    const delay = excludedAt + run.spec.drain.loadBalancerDelay - clock.now();
    if (delay <= 0) return;
    scope.onProgress("waiting for load balancers");
    await sleep(clock, delay, signal);
    // A pod that tolerates the cordon may have come meanwhile.
    await drainNode(scope);
  });
}
