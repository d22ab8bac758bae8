import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { createdAt } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { nodeOfDaemon } from "../../kube/scheduling.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { workloadOf } from "../drain/controllers.js";
import { isOwnedBy, isTerminating } from "../drain/podRules.js";
import { describeUnready, hasStarted } from "../drain/podStatus.js";
import { removesAllCapacity } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import type { TrackedMachine } from "../model/machine.js";
import { stateOf } from "../model/nodeState.js";
import { DAEMON_POLL_MS, daemonsOn, targets } from "./daemonSets.js";
import { isUnsettled } from "./reconnect.js";
import type { Run } from "./rolloutState.js";
import { setStatus } from "./steps.js";

// Nothing says that a delete is part of a rename. A pool that has stood for longer is taken to be unrelated.
const NEW_POOL_MS = 86_400_000;

/** The new pool of a rename had no canary, so the old one waits for each of its own DaemonSets to run there. */
export async function requireDaemonSetsOnNewerPools(
  run: Run,
  machine: TrackedMachine,
  nodeName: string,
): Promise<void> {
  const { config, services, state, rollout } = run;
  if (config.purpose !== "delete" || removesAllCapacity(config) || !config.spec.drain.awaitWorkloads) return;
  const workloads = await state.workloads();
  const { data } = state.record;
  const poolOf = (node: V1Node | undefined) => node?.metadata?.labels?.[LABEL.pool];
  const born = Math.max(
    createdAt(machine.observed.node ?? {}),
    (data.deleteRefusedAt ?? services.clock.now()) - NEW_POOL_MS,
  );
  const older = new Set(state.nodes.all().flatMap((node) => (createdAt(node) < born ? [poolOf(node)] : [])));
  const isOfNewerPool = (node: V1Node | undefined) => {
    const pool = poolOf(node);
    const stays = node && (isReady(node) || isUnsettled(run, node)) && !stateOf(node).marks.includes("deleting");
    return pool && pool !== config.owner && !older.has(pool) && stays;
  };
  const whyFailing = async (own: V1Pod): Promise<string | undefined> => {
    const name = workloadOf(own) ?? "";
    const pods = workloads
      .podsOf(name)
      .filter((pod) => isOfNewerPool(state.nodes.get(nodeOfDaemon(pod))) && !isTerminating(pod));
    if (pods.some((pod) => hasStarted(pod, services.clock.now()))) return undefined;
    if (pods[0]) return `${name}: ${describeUnready(pods[0])}`;
    // Its controller may be down.
    const nodes = isOwnedBy(own, "DaemonSet") ? state.nodes.all().filter(isOfNewerPool) : [];
    const daemonSet = nodes.length > 0 ? await workloads.daemonSetOf(own) : undefined;
    return nodes.some((node) => targets(daemonSet, node)) ? `${name} has no pod there` : undefined;
  };
  const until = services.clock.now() + config.spec.drain.timeout;
  for (;;) {
    const reasons = (await Promise.all(daemonsOn(run, workloads, nodeName).map(whyFailing))).filter(
      (why) => why !== undefined,
    );
    if (reasons.length === 0) return;
    if (services.clock.now() >= until)
      throw new Error(`its DaemonSets do not run on a newer pool: ${abridged(reasons, 5, "; ")}`);
    // Someone may stop the run during this wait.
    if (data.deleteRefusedAt === undefined) {
      data.deleteRefusedAt = services.clock.now();
      await state.record.save(services.api);
    }
    setStatus(rollout, machine, `waiting for ${reasons[0]}`);
    await sleep(services.clock, DAEMON_POLL_MS, rollout.halted);
  }
}
