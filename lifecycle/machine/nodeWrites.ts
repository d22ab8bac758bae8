import { JOINING_TAINT, LABEL } from "../join/labels.js";
import type { KubeApi } from "../kube/api.js";
import { Nodes, refOf, uidOf } from "../kube/kinds.js";
import { ignoring } from "../kube/transport.js";
import type { Member } from "../pool/member.js";
import type { Pool } from "../pool/pool.js";
import { type Declared, hasTaint, type Marks, nodePatch } from "./nodeState.js";

export function declaredFor({ spec, owner }: Pick<Pool, "spec" | "owner">, name: string): Declared {
  const labels = { ...spec.labels, [LABEL.pool]: owner, [LABEL.machine]: name };
  return { labels, annotations: spec.annotations, taints: spec.taints };
}

/** A kubelet whose Node was deleted registers again as it did at first, with the taint that holds pods off. */
export function hasRejoined({ entry, node }: Member): boolean {
  return entry.phase === "serving" && hasTaint(node, JOINING_TAINT.key);
}

interface WriteOptions {
  /** Also brings labels, annotations and taints up to date. */
  declare?: boolean;
  /** Reads the Node first, in case a write that was cut short did land. */
  reread?: boolean;
  api?: KubeApi;
}

/** Brings a member's Node to these marks. A Node that is gone needs none. */
export function markNode(pool: Pool, member: Member, marks: Marks, options: WriteOptions = {}): Promise<void> {
  const { declare, api = pool.api } = options;
  member.marks = marks;
  const write = async () => {
    for (let stale = options.reread; member.node; stale = true) {
      const node = stale ? await api.get(Nodes, refOf(member.node)) : member.node;
      if (!node || uidOf(node) !== uidOf(member.node ?? {})) return;
      const declared = declare || hasRejoined(member) ? declaredFor(pool, member.name) : undefined;
      const patch = nodePatch(node, member.marks, declared);
      const written = patch ? await api.patch(Nodes, refOf(node), patch).catch(ignoring(404, 409)) : node;
      if (written) return pool.roster.refresh(member, written);
    }
  };
  const result = (member.nodeWrite ?? Promise.resolve()).then(write);
  member.nodeWrite = result.catch(() => {});
  return result;
}
