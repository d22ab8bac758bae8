// Finds a cluster's pools by their records.
import type { V1ConfigMap, V1Node } from "@kubernetes/client-node";
import type { KubeApi } from "../kube/api.js";
import { ConfigMaps, nameOf, SYSTEM_NAMESPACE } from "../kube/kinds.js";
import { isReady } from "../kube/nodes.js";
import { LABEL } from "../lifecycle/model/labels.js";
import { poolNameOf } from "../lifecycle/preview/poolPlan.js";
import { controlName } from "../lifecycle/state/control.js";
import { type RecordData, recordName } from "../lifecycle/state/record.js";
import { NoSuchPool, NotFound } from "./exitCodes.js";

/** Its ConfigMaps are not decoded yet, so that a damaged one keeps no other pool from being found. */
export interface FoundPool {
  name: string;
  owner: string;
  urn: string;
  /** As `project/stack`. */
  stack: string;
  record: V1ConfigMap;
  control?: V1ConfigMap;
}

export async function listPools(api: KubeApi): Promise<FoundPool[]> {
  const { items } = await api.list(ConfigMaps, { namespace: SYSTEM_NAMESPACE, labelSelector: LABEL.pool });
  const pools = items.flatMap((record) => {
    const owner = record.metadata?.labels?.[LABEL.pool] ?? "";
    if (nameOf(record) !== recordName(owner)) return [];
    const urn = record.data?.urn ?? "";
    const [stack, project] = urn.replace(/^urn:pulumi:/, "").split("::");
    const control = items.find((item) => nameOf(item) === controlName(owner));
    return [{ name: poolNameOf(urn), owner, urn, stack: `${project}/${stack}`, record, control }];
  });
  return pools.sort((a, b) => a.name.localeCompare(b.name) || a.stack.localeCompare(b.stack));
}

export async function findPool(api: KubeApi, wanted: string): Promise<FoundPool> {
  const pools = await listPools(api);
  const matches = pools.filter(({ name, owner, urn }) => [name, owner, urn].includes(wanted));
  const [pool, other] = matches;
  if (pool && !other) return pool;
  if (pool) {
    const owners = matches.map(({ owner, stack }) => `${owner} (stack ${stack})`).join(", ");
    throw new NotFound(`${matches.length} pools are called "${wanted}". Give the owner instead: ${owners}.`);
  }
  const known = [...new Set(pools.map(({ name }) => name))].join(", ");
  throw new NoSuchPool(`This cluster has no pool "${wanted}". ${known ? `Its pools are: ${known}.` : "It has none."}`);
}

/** Each machine's Node, from among labelled ones. A machine that changed its host name has two, and the live one counts. */
export function nodesByMachine(nodes: V1Node[], owner: string): Map<string, V1Node> {
  const own = nodes.filter(({ metadata }) => metadata?.labels?.[LABEL.pool] === owner);
  const liveLast = own.sort((a, b) => Number(isReady(a)) - Number(isReady(b)));
  return new Map(liveLast.map((node) => [node.metadata?.labels?.[LABEL.machine] ?? nameOf(node), node]));
}

/** The record may be behind the Nodes, as when someone has deleted it and it is being rebuilt. */
export function machineNames({ machines }: RecordData, nodes: Map<string, V1Node>): string[] {
  return [...new Set([...Object.keys(machines), ...nodes.keys()])].sort();
}
