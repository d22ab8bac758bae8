import type { V1Node } from "@kubernetes/client-node";
import { isReporting } from "../health/conditions.js";
import { JOINING_TAINT, LABEL } from "../model/labels.js";
import type { KubeApi } from "../../kube/api.js";
import { Nodes, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { LIST_LAG_MS, type TrackedMachine, whyHandsOff } from "../model/machine.js";
import type { Pool } from "../pool/load.js";
import {
  type Declared,
  hasTaint,
  type Marks,
  nodePatch,
  OUT_OF_SERVICE,
  stateOf,
  wasAdmitted,
} from "../model/nodeState.js";
import { harmlessTaints, isStartupTaint, lastingTaints, registrationTaints } from "../model/taints.js";

/** With a Node that may run pods, a taint that would evict them is left out. */
export function declaredFor({ spec, owner }: Pick<Pool, "spec" | "owner">, name: string, inUse?: V1Node): Declared {
  return {
    labels: { ...spec.labels, [LABEL.pool]: owner, [LABEL.machine]: name },
    annotations: spec.annotations,
    taints: inUse ? harmlessTaints(spec, inUse) : lastingTaints(spec),
    startupTaints: registrationTaints(spec).filter((taint) => isStartupTaint(spec, taint)),
  };
}

/** Only the provider's word counts, never silence: a kubelet that is merely cut off still writes to its volumes. */
export function isOutOfService({ spec, clock }: Pool, member: TrackedMachine): boolean {
  const { entry, info, listed, node, busy } = member;
  if (member.terminated) return true;
  // The list may be from before a restart.
  const isStopped =
    listed && info?.state === "stopped" && clock.now() - (entry.restartedAt ?? -Infinity) > 2 * LIST_LAG_MS;
  return isStopped && !isReporting(node) && (busy === "delete" || (spec.health.repair && !whyHandsOff(member)));
}

export function needsOutOfServiceChange(pool: Pool, member: TrackedMachine): boolean {
  const { node } = member;
  if (!node) return false;
  if (!hasTaint(node, OUT_OF_SERVICE.key)) return isOutOfService(pool, member);
  return !isOutOfService(pool, member) && stateOf(node).marks.includes("outOfService");
}

/** A kubelet whose Node was deleted registers again as it did at first, with the taint that holds pods off. */
export function hasRejoined({ entry, node }: TrackedMachine): boolean {
  return entry.phase === "serving" && hasTaint(node, JOINING_TAINT.key);
}

interface WriteOptions {
  /** Also brings labels, annotations and taints up to date. */
  declare?: boolean;
  /** No pod is left that a new `NoExecute` taint would evict. */
  drained?: boolean;
  /** Reads the Node first, in case a write that was cut short did land. */
  reread?: boolean;
  api?: KubeApi;
}

/** Brings a member's Node to these marks. A Node that is gone needs none. */
export function markNode(pool: Pool, member: TrackedMachine, marks: Marks, options: WriteOptions = {}): Promise<void> {
  const { declare, api = pool.api } = options;
  member.marks = marks;
  const write = async () => {
    for (let stale = options.reread; member.node; stale = true) {
      const node = stale ? await api.get(Nodes, refOf(member.node)) : member.node;
      if (!node || !member.node || uidOf(node) !== uidOf(member.node)) return;
      const isEmpty = options.drained ?? (member.entry.phase === "starting" && !wasAdmitted(node));
      const declared =
        declare || hasRejoined(member) ? declaredFor(pool, member.name, isEmpty ? undefined : node) : undefined;
      const patch = nodePatch(node, { ...member.marks, outOfService: isOutOfService(pool, member) }, declared);
      const written = patch ? await api.patch(Nodes, refOf(node), patch).catch(ignoring(404, 409)) : node;
      if (written) return pool.roster.refresh(member, written);
    }
  };
  const result = (member.nodeWrite ?? Promise.resolve()).then(write);
  member.nodeWrite = result.catch(() => {});
  return result;
}
