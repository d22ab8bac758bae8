// An upgrade in place outlives the run that ordered it, so a revert could end before the machine changes its version.
import type { V1Node } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { isReporting } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { messageOf } from "../../support/log.js";
import { isMaintained, type TrackedMachine } from "../model/machine.js";
import { awaitOrders, isReadyAt, LONGEST_RKE2_START_MS } from "../upgrade/inPlace.js";
import { watchNode } from "./node.js";
import type { Run } from "./rolloutState.js";
import { hasNoPlaceForScript, upgradeOrder } from "./upgrade.js";

const POLL_MS = 500;

export async function awaitAbandonedUpgrades(run: Run): Promise<void> {
  await Promise.all(run.state.machines.serving().map((machine) => awaitUpgrade(run, machine)));
}

async function awaitUpgrade(run: Run, machine: TrackedMachine): Promise<void> {
  const { clock, log, signal } = run.services;
  const { version: wanted, rollout } = run.config.spec;
  const { name, stored, observed } = machine;
  if (!stored.upgrade || stored.upgrade.version === wanted) return;
  const { version, orderedAt } = stored.upgrade;
  const workloads = await run.state.workloads();
  const isOver = (node: V1Node | undefined) =>
    !node || isReadyAt(node, version) || clock.now() > orderedAt + rollout.joinTimeout + 2 * LONGEST_RKE2_START_MS;
  const canAsk = (node: V1Node | undefined) =>
    isReporting(node) && !isMaintained(node) && !hasNoPlaceForScript(machine, workloads);
  const warn = (why: string) => log.warn(`${name} may still be upgrading to ${version}: ${why}`);

  log.progress(`waiting for the interrupted upgrade of ${name} to ${version}`);
  const options = { until: orderedAt + LONGEST_RKE2_START_MS, signal, pollMs: POLL_MS };
  if (!(await watchNode(run, machine, options, (node) => isOver(node) || canAsk(node)))) warn("it cannot be asked");
  else if (observed.node && !isOver(observed.node)) {
    await awaitOrders(upgradeOrder(run, machine, nameOf(observed.node), signal)).catch((error: unknown) => {
      signal.throwIfAborted();
      warn(messageOf(error));
    });
    // The watch may not show the new version yet.
    await sleep(clock, POLL_MS, signal);
  }
  stored.upgrade = undefined;
}
