import type { V1Node, V1Taint } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { hasTaint } from "../../kube/nodes.js";
import { JOINING_TAINT } from "./labels.js";

export const STATE = "muster/state";
const FORMAT = 1;
const EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers";
const AVOIDED_TAINT = { key: "muster/outdated", effect: "PreferNoSchedule" };
export const CLOSED_TAINT = { ...AVOIDED_TAINT, effect: "NoSchedule" };
export const OUT_OF_SERVICE = { key: "node.kubernetes.io/out-of-service", value: "nodeshutdown", effect: "NoExecute" };

/** What a run puts on a Node temporarily. */
export interface Marks {
  /** New pods should go elsewhere, so that they move only once. */
  avoided?: boolean;
  /** New pods must go elsewhere. */
  closed?: boolean;
  /** Out of load balancers, and cordoned. */
  draining?: boolean;
  /** Still in load balancers, although it is draining. */
  staysBalanced?: boolean;
  /** A patch may be at work on its machine. Unless this is false, a Node that has the mark keeps it, and its cordon. */
  patching?: boolean;
  /** Its whole pool is being deleted. */
  deleting?: boolean;
  /** Its machine is off, so Kubernetes may move its pods and volumes without waiting for the kubelet. */
  outOfService?: boolean;
  /** Topology labels that are off the Node for as long as it is draining. */
  hiddenLabels?: string[];
}

/** What a pool keeps on its Nodes. */
export interface Declared {
  labels: Record<string, string>;
  annotations: Record<string, string>;
  taints: V1Taint[];
  /** Another component removes these, even if an earlier run recorded them as ours. */
  startupTaints: V1Taint[];
  /** What a kubelet may have registered with, which the pool may no longer want. */
  everDeclared?: OwnedKeys;
}

/** The keys of the labels and taints that are Muster's to remove. */
export interface OwnedKeys {
  labels: string[];
  taints: string[];
}

/** Stored on the Node: which of its entries are ours, so that we remove those and no one else's. */
const nodeState = z.object({
  format: z.number().default(FORMAT),
  labels: z.array(z.string()).default([]),
  annotations: z.array(z.string()).default([]),
  taints: z.array(z.string()).default([]),
  marks: z.array(z.string()).default([]),
  hidden: z.record(z.string(), z.string()).optional(),
});
type NodeState = z.output<typeof nodeState>;

export function stateOf(node: V1Node): NodeState {
  try {
    return nodeState.parse(JSON.parse(node.metadata?.annotations?.[STATE] ?? "{}"));
  } catch {
    return nodeState.parse({});
  }
}

/** The Node with the labels that a drain has taken off for now. */
export function withHiddenLabels(node: V1Node): V1Node {
  const hidden = node.metadata?.annotations?.[STATE]?.includes('"hidden"') && stateOf(node).hidden;
  return hidden ? { ...node, metadata: { ...node.metadata, labels: { ...hidden, ...node.metadata?.labels } } } : node;
}

/** Whether a run has put the pool's labels and taints on this Node. */
export function wasAdmitted(node: V1Node): boolean {
  return stateOf(node).labels.length > 0;
}

export function isCordonedByOthers(node: V1Node | undefined): boolean {
  return !!node?.spec?.unschedulable && !stateOf(node).marks.includes("cordoned");
}

/** Whoever uncordons the Node ends that. */
export function isPatching(node: V1Node | undefined): boolean {
  return !!node?.spec?.unschedulable && stateOf(node).marks.includes("patching");
}

/** Null removes a key. */
export type Entries = Record<string, string | null>;

export interface NodePatch {
  metadata: { resourceVersion?: string; labels?: Entries; annotations?: Entries };
  spec?: { taints?: V1Taint[]; unschedulable?: boolean };
}

/** The patch, with these labels and annotations too. */
export function amended(
  { metadata }: V1Node,
  patch: NodePatch | undefined,
  more: { labels?: Entries; annotations?: Entries },
): NodePatch | undefined {
  const [labels, annotations] = (["labels", "annotations"] as const).map((kind) => {
    const wanted = Object.entries({ ...patch?.metadata[kind], ...more[kind] });
    const changed = wanted.filter(([key, value]) => (metadata?.[kind]?.[key] ?? null) !== value);
    return changed.length > 0 ? Object.fromEntries(changed) : undefined;
  });
  if (!patch && !labels && !annotations) return undefined;
  return { ...patch, metadata: { resourceVersion: metadata?.resourceVersion, labels, annotations } };
}

export const taintKey = ({ key, effect }: V1Taint): string => `${key}:${effect}`;
export const isSameTaint = (a: V1Taint, b: V1Taint): boolean =>
  taintKey(a) === taintKey(b) && (a.value ?? "") === (b.value ?? "");

/**
 * The merge patch that brings a Node to the marks and, where given, to what is declared, which also admits pods. It is
 * conditional on the Node's version, since it replaces the whole list of taints. Nothing if the Node is already so.
 */
export function nodePatch(node: V1Node, wanted: Marks, declared?: Declared): NodePatch | undefined {
  const marks = (wanted.patching ?? isPatching(node)) ? { ...wanted, patching: true, draining: true } : wanted;
  const before = stateOf(node);
  const { labels = {}, annotations = {}, resourceVersion } = node.metadata ?? {};
  const ours = (mark: string) => before.marks.includes(mark);
  // A cordon or an exclusion that was there before us is someone else's.
  const cordons = !!marks.draining && (ours("cordoned") || !node.spec?.unschedulable);
  const { hiddenLabels = [], staysBalanced, ...switches } = marks;
  const excludes = !!marks.draining && !staysBalanced && (ours("excluded") || !(EXCLUDED in labels));
  const outOfService = !!marks.outOfService && (ours("outOfService") || !hasTaint(node, OUT_OF_SERVICE.key));
  const { hidden: wasHidden, ...kept } = before;
  const isHidden = ([key]: [string, string]) => !!marks.draining && hiddenLabels.includes(key);
  const hidden = Object.entries({ ...wasHidden, ...labels }).filter(isHidden);
  const flags = { ...switches, outOfService, cordoned: cordons, excluded: excludes };
  const after: NodeState = {
    ...kept,
    ...(hidden.length > 0 && { hidden: Object.fromEntries(hidden) }),
    ...(declared && {
      labels: Object.keys(declared.labels).sort(),
      annotations: Object.keys(declared.annotations).sort(),
      taints: declared.taints.map(taintKey).sort(),
    }),
    marks: Object.entries(flags)
      .flatMap(([mark, set]) => (set ? [mark] : []))
      .sort(),
  };

  const owned = (!wasAdmitted(node) && declared?.everDeclared) || before;
  const ownedLabels = [
    ...(declared ? owned.labels : []),
    ...(ours("excluded") ? [EXCLUDED] : []),
    ...hidden.map(([key]) => key),
  ];
  const wantedLabels = { ...wasHidden, ...(excludes && { [EXCLUDED]: "true" }), ...declared?.labels };
  const labelChanges = changes(
    labels,
    ownedLabels,
    Object.fromEntries(Object.entries(wantedLabels).filter((label) => !isHidden(label))),
  );
  const annotationChanges = changes(annotations, declared ? before.annotations : [], {
    ...declared?.annotations,
    ...(!isDeepStrictEqual(before, after) && { [STATE]: JSON.stringify(after) }),
  });
  const ownedTaints = owned.taints.filter((key) => !declared?.startupTaints.some((taint) => taintKey(taint) === key));
  const taints = changedTaints(
    node.spec?.taints ?? [],
    [
      taintKey(AVOIDED_TAINT),
      taintKey(CLOSED_TAINT),
      ...(ours("outOfService") ? [taintKey(OUT_OF_SERVICE)] : []),
      ...(declared ? [taintKey(JOINING_TAINT), ...ownedTaints] : []),
    ],
    [
      ...(declared?.taints ?? []),
      ...(marks.avoided ? [AVOIDED_TAINT] : []),
      ...(marks.closed ? [CLOSED_TAINT] : []),
      ...(outOfService ? [OUT_OF_SERVICE] : []),
    ],
  );
  const unschedulable = cordons || (ours("cordoned") ? false : undefined);
  const flips = unschedulable !== undefined && unschedulable !== !!node.spec?.unschedulable;
  if (!labelChanges && !annotationChanges && !taints && !flips) return undefined;
  return {
    metadata: { resourceVersion, labels: labelChanges, annotations: annotationChanges },
    spec: { taints, ...(flips && { unschedulable }) },
  };
}

function changes(current: Record<string, string>, owned: string[], wanted: Record<string, string>) {
  const entries = [
    ...owned.filter((key) => Object.hasOwn(current, key) && !Object.hasOwn(wanted, key)).map((key) => [key, null]),
    ...Object.entries(wanted).filter(([key, value]) => current[key] !== value),
  ];
  return entries.length > 0 ? (Object.fromEntries(entries) as Entries) : undefined;
}

function changedTaints(current: V1Taint[], owned: string[], wanted: V1Taint[]): V1Taint[] | undefined {
  const replaced = new Set([...owned, ...wanted.map(taintKey)]);
  const kept = current.filter(
    (taint) => !replaced.has(taintKey(taint)) || wanted.some((other) => isSameTaint(taint, other)),
  );
  const added = wanted.filter((taint) => !kept.some((other) => isSameTaint(taint, other)));
  return kept.length < current.length || added.length > 0 ? [...kept, ...added] : undefined;
}
