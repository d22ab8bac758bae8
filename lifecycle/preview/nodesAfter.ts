// The cluster's Nodes as a plan leaves them.
import type { V1Node } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import { nameOf } from "../../kube/kinds.js";
import { addedLabelEntries, withoutKubectlLabels } from "../../kube/managedFields.js";
import { isReady } from "../../kube/nodes.js";
import { HOSTNAME_LABEL } from "../../kube/scheduling.js";
import { LABEL } from "../model/labels.js";
import { isCordonedByOthers, stateOf, taintKey, withHiddenLabels } from "../model/nodeState.js";
import type { PoolSpec } from "../model/spec.js";
import { isPassing, lastingTaints } from "../model/taints.js";
import type { Plan } from "../plan/types.js";
import type { Pool } from "../state/poolState.js";

export interface NodesAfter {
  /** The present Nodes that will take pods. */
  open: V1Node[];
  /** The Nodes that stay with other labels or taints. */
  edited: { before: V1Node; after: V1Node }[];
  /** The machines still to come, each taken to be like one of the pool's present Nodes. */
  added?: {
    count: number;
    /** By the name of the Node that each is modelled on. With none, any pod may fit. */
    models: Map<string, V1Node>;
    /** Set where the machine size changes. Without `capacity`, there is no telling what fits. */
    resized?: { capacity?: Record<string, string> };
  };
}

function atRest(node: V1Node): V1Node {
  return { ...withHiddenLabels(node), spec: { taints: node.spec?.taints?.filter((taint) => !isPassing(taint)) ?? [] } };
}

const takesPods = (node: V1Node) => isReady(node) && !isCordonedByOthers(node);

export function nodesWithout(nodes: V1Node[], gone: Set<string>): NodesAfter {
  return { open: nodes.filter((node) => !gone.has(nameOf(node)) && takesPods(node)).map(atRest), edited: [] };
}

/** The cluster while this Node is drained, and neither it nor its replacement takes pods. */
export function whileOut({ open, edited, added }: NodesAfter, node: V1Node): NodesAfter {
  const others = open.filter((other) => nameOf(other) !== nameOf(node));
  if (others.length < open.length || !added) return { open: others, edited, added };
  return { open, edited, added: added.count > 1 ? { ...added, count: added.count - 1 } : undefined };
}

function asDeclared(spec: PoolSpec, node: V1Node): V1Node {
  const owned = stateOf(node);
  const { metadata, spec: { taints = [] } = {} } = atRest(node);
  const isKept = ([key]: [string, string]) =>
    !owned.labels.includes(key) || key === LABEL.pool || key === LABEL.machine;
  const labels = { ...Object.fromEntries(Object.entries(metadata?.labels ?? {}).filter(isKept)), ...spec.labels };
  const theirs = taints.filter((taint) => !owned.taints.includes(taintKey(taint)));
  return { ...node, metadata: { ...metadata, labels }, spec: { taints: [...theirs, ...lastingTaints(spec)] } };
}

function asNew(spec: PoolSpec, node: V1Node): V1Node {
  const declared = asDeclared(spec, withoutKubectlLabels(node));
  const labels = { ...declared.metadata?.labels, [HOSTNAME_LABEL]: "", [LABEL.machine]: "" };
  // What the program declares is certain, whoever has set it on this Node.
  const managedFields = addedLabelEntries(node, Object.keys(spec.labels));
  return { metadata: { labels, managedFields }, spec: { taints: lastingTaints(spec) }, status: node.status };
}

function schedulesAlike(a: V1Node, b: V1Node): boolean {
  const taintsOf = ({ spec }: V1Node) =>
    new Set(spec?.taints?.map((taint) => `${taintKey(taint)}=${taint.value ?? ""}`));
  return isDeepStrictEqual([a.metadata?.labels, taintsOf(a)], [b.metadata?.labels, taintsOf(b)]);
}

export function nodesAfter({ config: { spec }, state }: Pick<Pool, "config" | "state">, plan: Plan): NodesAfter {
  const actions = new Map(plan.intents.map(({ name, action }) => [name, action]));
  const own = state.machines.all().flatMap(({ name, observed: { node } }) => (node ? [{ name, node }] : []));
  const staying = own
    .filter(({ name }) => actions.get(name) !== "delete" && actions.get(name) !== "provision")
    .map(({ name, node }) => ({ name, node, before: atRest(node), after: asDeclared(spec, node) }));
  const serving = staying.filter(({ name, node }) => takesPods(node) || actions.get(name) === "restart");
  const takenOver = state.machines
    .foreign()
    .flatMap(({ name, observed }) => (actions.has(name) && observed.node) || []);
  const others = nodesWithout(state.nodes.all(), new Set([...own.map(({ node }) => node), ...takenOver].map(nameOf)));
  const count = plan.missing + plan.intents.filter(({ action }) => action === "provision").length;
  const isResized = plan.intents.some(({ cause }) => cause === "placement");
  const added = () => ({
    count,
    models: new Map(own.map(({ node }) => [nameOf(node), asNew(spec, node)])),
    resized: isResized ? { capacity: state.template.traits.capacity } : undefined,
  });
  return {
    open: [...others.open, ...serving.map(({ after }) => after)],
    edited: staying.filter(({ before, after }) => !schedulesAlike(before, after)),
    added: count > 0 ? added() : undefined,
  };
}
