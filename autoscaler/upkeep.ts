// What the agent does for an autoscaled pool between the autoscaler's calls.
import type { V1Node } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import { Nodes, refOf } from "../kube/kinds.js";
import { ignoring } from "../kube/transport.js";
import { describeBlocked } from "../lifecycle/plan/guards.js";
import type { ControlData } from "../lifecycle/state/control.js";
import { groupsOf, type PoolGroups } from "./groups.js";
import { Instances } from "./instances.js";
import { protectionPatch, providerIdPatch, withdrawalPatch } from "./nodeMarks.js";
import type { PoolSource, PoolView } from "./pools.js";

const OVERDUE_MS = 600_000;

export interface Upkeep extends PoolGroups {
  source: PoolSource;
  pool: PoolView;
  /** When this agent first saw each removal. It is kept from round to round. */
  pendingSince: Map<string, number>;
  /** `edit` returns the control that it was given in order to write nothing. */
  change(edit: (pool: PoolView, control: ControlData) => ControlData): Promise<void>;
}

/** Gives up each removal that cannot be carried out, and restores the size. */
export async function withdrawRemovals(upkeep: Upkeep): Promise<void> {
  const { source, pool, groups, pendingSince } = upkeep;
  const now = source.api.options.clock.now();
  const asked = Object.keys(pool.control.removals ?? {});
  for (const name of pendingSince.keys()) if (!asked.includes(name)) pendingSince.delete(name);
  for (const name of asked) {
    const group = groups.find(({ members }) => members.has(name));
    const member = group?.members.get(name);
    if (!group || !member?.isLeaving || member.stored.phase === "deleting") continue;
    const since = pendingSince.get(name) ?? now;
    pendingSince.set(name, since);
    const why = whyImpossible(pool, name, now - since);
    if (!why) continue;
    // The Node comes first, since nothing would lead back to its taint once the removal is forgotten.
    const node = new Instances(source, pool.owner).nodeOf(member);
    const patch = node && withdrawalPatch(node, now);
    if (patch && !(await patchNode(source, node, patch))) continue;
    await upkeep.change((latest, control) => {
      const { [name]: requestedAt, ...removals } = control.removals ?? {};
      const { sizes = {} } = control;
      if (groupsOf(latest, control).frozen || requestedAt !== member.stored.requestedAt) return control;
      return { ...control, removals, sizes: { ...sizes, [group.zone]: (sizes[group.zone] ?? 0) + 1 } };
    });
    source.log.warn(`The autoscaler's removal from pool ${pool.name} is withdrawn: ${why}`);
  }
}

function whyImpossible({ blocked, run, spec }: PoolView, name: string, pendingMs: number): string | undefined {
  const step = blocked.find((step) => step.name === name && step.cause === "scaleDown");
  if (step) return step.by === "backOff" ? `${name} could not be drained.` : describeBlocked(step);
  // No step is blocked when, say, too few of the other machines are available to spare this one.
  const isOverdue = !run && pendingMs > spec.drain.timeout + OVERDUE_MS;
  return isOverdue ? `no run has been able to delete ${name}.` : undefined;
}

/** Forgets the removals that are done, and stores the sizes as the bounds and the machines' zones have made them. */
export async function tidyControl(upkeep: Upkeep): Promise<void> {
  const { pool } = upkeep;
  if (tidied(pool, pool.control, upkeep) === pool.control) return;
  await upkeep.change((latest, control) => tidied(latest, control, groupsOf(latest, control)));
}

function tidied({ record, run }: PoolView, control: ControlData, groups: PoolGroups): ControlData {
  const { sizes, isClamping, frozen } = groups;
  const asked = Object.entries(control.removals ?? {});
  const pending = asked.filter(([name, requestedAt]) => record.machines[name]?.requestedAt === requestedAt);
  // If new bounds are taken back before the pool has reached them, its size must still be there.
  const isSettled = run !== undefined || isClamping || isDeepStrictEqual(sizes, control.sizes);
  if (frozen || (pending.length === asked.length && isSettled)) return control;
  return { ...control, removals: Object.fromEntries(pending), sizes: isSettled ? control.sizes : sizes };
}

export async function markNodes({ source, pool, groups }: Upkeep): Promise<void> {
  const instances = new Instances(source, pool.owner);
  const now = source.api.options.clock.now();
  for (const { members } of groups) {
    for (const member of members.values()) {
      const node = member.stored.phase === "serving" && instances.nodeOf(member);
      const patch = node && (protectionPatch(node, now) ?? providerIdPatch(node, instances.ownId(member)));
      if (patch) await patchNode(source, node, patch);
    }
  }
}

/** False if the Node has changed meanwhile, which leaves it to the next round. */
async function patchNode({ api }: PoolSource, node: V1Node, patch: { metadata?: object }): Promise<boolean> {
  const metadata = { ...patch.metadata, resourceVersion: node.metadata?.resourceVersion };
  return !!(await api.patch(Nodes, refOf(node), { ...patch, metadata }).catch(ignoring(404, 409)));
}
