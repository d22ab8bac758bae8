// Writes to a machine's Node, and waits on it.
import type { V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { Nodes, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { Wakeup } from "../../support/concurrency.js";
import type { PoolConfig } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import { hasRejoined, mayRunPods, type TrackedMachine } from "../model/machine.js";
import { amended, type Declared, type Entries, type Marks, type NodePatch, nodePatch } from "../model/nodeState.js";
import { harmlessTaints, isStartupTaint, lastingTaints, registrationTaints } from "../model/taints.js";
import { foreignNodePatch } from "../model/takeOver.js";
import { isOutOfService } from "../plan/classify.js";
import type { Pool } from "../state/poolState.js";

interface WriteOptions {
  /** Also brings labels, annotations and taints up to date. */
  declare?: boolean;
  /** No pod is left that a new `NoExecute` taint would evict. */
  drained?: boolean;
  /** Reads the Node first, in case a write that was cut short did land. */
  reread?: boolean;
  annotations?: Entries;
  /** Takes the place of the patch that the marks call for. */
  patchOf?: (node: V1Node) => NodePatch | undefined;
  api?: KubeApi;
}

export interface WatchOptions {
  until: number;
  signal: AbortSignal;
  pollMs?: number;
}

/** With a Node that may run pods, a taint that would evict them is left out. */
export function declaredFor(
  { spec, owner }: Pick<PoolConfig, "spec" | "owner">,
  name: string,
  inUse?: V1Node,
): Declared {
  return {
    labels: { ...spec.labels, [LABEL.pool]: owner, [LABEL.machine]: name },
    annotations: spec.annotations,
    taints: inUse ? harmlessTaints(spec, inUse) : lastingTaints(spec),
    startupTaints: registrationTaints(spec).filter((taint) => isStartupTaint(spec, taint)),
  };
}

/** Brings a machine's Node to these marks. A Node that is gone needs none. */
export function markNode(
  { config, services, state }: Pool,
  machine: TrackedMachine,
  marks: Marks,
  options: WriteOptions = {},
): Promise<void> {
  const { declare, annotations, api = services.api } = options;
  const { name, stored, observed, activity } = machine;
  activity.marks = marks;
  const toMarks = (node: V1Node) => {
    if (machine.isForeign) return foreignNodePatch(node, activity.marks, config.owner);
    const isEmpty =
      options.drained ?? (stored.phase === "starting" && !mayRunPods(state.template.traits, machine, node));
    const declared =
      declare || hasRejoined(machine) ? declaredFor(config, name, isEmpty ? undefined : node) : undefined;
    const { everDeclared } = state.record.data;
    // The Node that is patched may be newer than the watch's.
    const latest = { ...machine, observed: { ...observed, node } };
    const outOfService = isOutOfService(config.spec.health, latest, services.clock.now());
    const patch = nodePatch(node, { ...activity.marks, outOfService }, declared && { ...declared, everDeclared });
    return annotations ? amended(node, patch, { annotations }) : patch;
  };
  const write = async () => {
    for (let stale = options.reread; observed.node; stale = true) {
      const node = stale ? await api.get(Nodes, refOf(observed.node)) : observed.node;
      if (!node || !observed.node || uidOf(node) !== uidOf(observed.node)) return;
      const patch = (options.patchOf ?? toMarks)(node);
      const written = patch ? await api.patch(Nodes, refOf(node), patch).catch(ignoring(404, 409)) : node;
      if (written) return state.machines.refresh(machine, written);
    }
  };
  const result = (activity.nodeWrite ?? Promise.resolve()).then(write);
  activity.nodeWrite = result.catch(() => {});
  return result;
}

/** Calls `probe` after each change of the machine's Node, and after `pollMs`, until it is true or the time is up. */
export async function watchNode(
  { services: { clock }, state }: Pick<Pool, "services" | "state">,
  machine: TrackedMachine,
  { until, signal, pollMs = Infinity }: WatchOptions,
  probe: (node: V1Node | undefined) => boolean | Promise<boolean>,
): Promise<boolean> {
  const wakeup = new Wakeup(clock);
  const unsubscribe = state.machines.onChange(machine, wakeup.wake);
  try {
    while (!(await probe(machine.observed.node))) {
      if (clock.now() >= until) return false;
      await wakeup.wait(Math.min(pollMs, until - clock.now()), signal);
    }
    return true;
  } finally {
    unsubscribe();
  }
}
