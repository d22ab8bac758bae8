import { LABEL } from "../join/labels.js";
import type { KubeApi } from "../kube/api.js";
import { Nodes, refOf, uidOf } from "../kube/kinds.js";
import { ignoring } from "../kube/transport.js";
import type { Member } from "../pool/member.js";
import type { Pool } from "../pool/pool.js";
import { type Declared, type Marks, nodePatch } from "./nodeState.js";

export function declaredFor({ spec, owner }: Pick<Pool, "spec" | "owner">, name: string): Declared {
  const labels = { ...spec.labels, [LABEL.pool]: owner, [LABEL.machine]: name };
  return { labels, annotations: spec.annotations, taints: spec.taints };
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
      const patch = nodePatch(node, member.marks, declare ? declaredFor(pool, member.name) : undefined);
      const written = patch ? await api.patch(Nodes, refOf(node), patch).catch(ignoring(404, 409)) : node;
      if (written) return pool.roster.refresh(member, written);
    }
  };
  const result = (member.nodeWrite ?? Promise.resolve()).then(write);
  member.nodeWrite = result.catch(() => {});
  return result;
}
