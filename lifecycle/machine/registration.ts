import type { V1Node } from "@kubernetes/client-node";
import { formatDuration } from "../../inputs/fields.js";
import { versionOf } from "../../kube/nodes.js";
import { isAtVersion } from "../../support/versions.js";
import type { TrackedMachine } from "../model/machine.js";
import type { Pool } from "../state/poolState.js";
import { markNode, watchNode, type WatchOptions } from "./node.js";

// A kubelet that is still starting registers again.
const REREGISTRATION_MS = 3000;

/** Waits for the machine's Node, checks its version, and puts its labels and taints in place before any pod. */
export async function admitNode(
  pool: Pool,
  machine: TrackedMachine,
  until: number,
  signal: AbortSignal,
): Promise<void> {
  const { version, rollout } = pool.config.spec;
  const registered = await watchRegistered(pool, machine, { until, signal }, (node) => !!versionOf(node));
  if (!registered) throw new Error(`no Node registered for it within ${formatDuration(rollout.joinTimeout)}`);
  const reported = (wanted: string) => versionOf(machine.observed.node, wanted) ?? "";
  // An earlier run may have requested it at another version. It is resumed if something keeps it from being deleted.
  if (![version, machine.stored.version ?? version].some((wanted) => isAtVersion(reported(wanted), wanted))) {
    throw new Error(`its kubelet is at ${reported(version)}, but version is ${version}`);
  }
  await markNode(pool, machine, {}, { declare: true });
}

/** Like `watchNode`, but it fails at once when the Node is deleted. */
export async function watchRegistered(
  pool: Pick<Pool, "services" | "state">,
  machine: TrackedMachine,
  options: WatchOptions,
  probe: (node: V1Node) => boolean | Promise<boolean>,
): Promise<boolean> {
  return watchNode(pool, machine, options, async (node) => {
    if (node) return probe(node);
    const again = { until: pool.services.clock.now() + REREGISTRATION_MS, signal: options.signal };
    if (!machine.observed.nodeDeleted || (await watchNode(pool, machine, again, (node) => !!node))) return false;
    throw new Error(
      "its Node registered and was then deleted. A cloud controller manager does that when it finds no instance for " +
        "the Node's provider id or name, or the instance lacks the cluster's tag",
    );
  });
}
