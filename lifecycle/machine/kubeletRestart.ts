import { formatDuration } from "../../inputs/fields.js";
import { sleep } from "../../support/clock.js";
import { isPodReady, isFinished, isTerminating } from "../drain/podRules.js";
import { describeUnready, isServing } from "../drain/podStatus.js";
import { isReady } from "../health/conditions.js";
import { nameOf, uidOf } from "../../kube/kinds.js";
import { repelsPods } from "../../kube/scheduling.js";
import { abridged } from "../../support/log.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Pool } from "../pool/load.js";
import type { Run } from "../pool/run.js";
import { confinedTo, endpointsAtRisk, type Endpoints, forgetsReadiness } from "../upgrade/readinessGaps.js";
import { watchNode } from "./registration.js";
import { setStatus, step } from "./steps.js";

const POLL_MS = 500;

/** The Services that a restart of this Node's kubelet could leave without endpoints, where a drain can prevent it. */
export async function servicesAtRisk(pool: Pool, nodeName: string): Promise<Endpoints[]> {
  const own = new Set(pool.nodes.get(nodeName)?.spec?.taints?.map(({ key }) => key));
  const takesItsPods = pool.nodes
    .all()
    .some(
      (node) =>
        nameOf(node) !== nodeName &&
        isReady(node) &&
        !node.spec?.taints?.some(
          (taint) => repelsPods(taint) && !own.has(taint.key) && taint.key !== "node.kubernetes.io/unschedulable",
        ),
    );
  if (!forgetsReadiness(pool.spec.version) || !takesItsPods) return [];
  return endpointsAtRisk(pool.api, await pool.workloads(), nodeName);
}

/** Restarts a kubelet with its pods in place, and waits until they are Ready. False if the Node needs a drain instead. */
export async function restartsUnderPods(
  run: Run,
  member: TrackedMachine,
  nodeName: string,
  restart: () => Promise<void>,
): Promise<boolean> {
  for (;;) {
    const services = await servicesAtRisk(run, nodeName);
    const exposed = confinedTo(services, [nodeName]);
    const shared = confinedTo(services, [nodeName, ...run.restartingKubelets]);
    if (shared.length === 0) break;
    // A pod on a Node that is restarting may be unready for now, and would then not be counted.
    if (run.restartingKubelets.size === 0) {
      run.log.info(
        `Draining ${member.name}, since a restart of its kubelet could leave no endpoint for ${abridged(exposed)}.`,
      );
      return false;
    }
    setStatus(run, member, `waiting until ${abridged(shared, 2)} has an endpoint on another Node`);
    await sleep(run.clock, POLL_MS, run.halted);
  }
  run.restartingKubelets.add(nodeName);
  try {
    const workloads = await run.workloads();
    const before = new Set(
      workloads
        .podsOn(nodeName)
        .filter((pod) => isServing(pod, run.clock.now()))
        .map(uidOf),
    );
    await restart();
    const down = () =>
      workloads
        .podsOn(nodeName)
        .filter((pod) => before.has(uidOf(pod)) && !isPodReady(pod) && !isFinished(pod) && !isTerminating(pod));
    const { timeout, awaitWorkloads } = run.spec.drain;
    await step(member, "workloads", run.halted, async () => {
      const options = { until: run.clock.now() + timeout, signal: run.halted, pollMs: POLL_MS };
      if (!awaitWorkloads || (await watchNode(run, member, options, () => down().length === 0))) return;
      const reasons = abridged(down().map(describeUnready), 10, "\n  ");
      throw new Error(
        `pods were not Ready again ${formatDuration(timeout)} after its kubelet was upgraded\n  ${reasons}\n`,
      );
    });
    return true;
  } finally {
    run.restartingKubelets.delete(nodeName);
  }
}
