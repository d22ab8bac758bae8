// Which Nodes can reach a PersistentVolume's data.
import type { V1Node, V1NodeSelectorTerm, V1PersistentVolume } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { HOSTNAME_LABEL, meetsNodeSelector } from "../../kube/scheduling.js";

/** A cloud disk names its zone, and perhaps the kind of machine that it attaches to. */
const ZONAL_KEY = /(zone|zone-id|region|location|\/provided-by)$|^disk-type\./i;
/** EBS also names an Outpost, and vSphere any category of tags. Only `host` stands for one host's own disks. */
const SITE_KEY = /^topology\.(ebs\.csi\.aws\.com\/|csi\.vmware\.com\/(?!host$))/;
const isSharedKey = (key: string) => ZONAL_KEY.test(key) || SITE_KEY.test(key);

const termsOf = ({ spec }: V1PersistentVolume): V1NodeSelectorTerm[] =>
  spec?.nodeAffinity?.required?.nodeSelectorTerms ?? [];

/** The requirements in a term that may stand for one Node. */
const specificIn = ({ matchExpressions = [] }: V1NodeSelectorTerm) =>
  matchExpressions.filter(({ key, operator }) => operator === "In" && !isSharedKey(key));

// Each volume is tried on thousands of Nodes.
const knownValues = new WeakMap<V1PersistentVolume, string[]>();

/** The values in its affinity, any of which may be a Node's name. */
export function valuesOf(volume: V1PersistentVolume): string[] {
  const values =
    knownValues.get(volume) ??
    termsOf(volume)
      .flatMap(specificIn)
      .flatMap(({ values = [] }) => values);
  if (!knownValues.has(volume)) knownValues.set(volume, values);
  return values;
}

const namesOf = (node: V1Node) => [nameOf(node), node.metadata?.labels?.[HOSTNAME_LABEL] ?? nameOf(node)];

const ANY_NODE = "";

/** A Node can reach a volume only if the two have a key in common. */
export function keysOfVolume(volume: V1PersistentVolume): string[] {
  const labels = termsOf(volume).flatMap((term) => {
    const [needed] = specificIn(term);
    return needed?.values?.map((value) => `${needed.key}=${value}`) ?? ANY_NODE;
  });
  return [...labels, ...valuesOf(volume)];
}

export function keysOfNode(node: V1Node): string[] {
  const labels = Object.entries(node.metadata?.labels ?? {}).map(([key, value]) => `${key}=${value}`);
  return [ANY_NODE, ...labels, ...namesOf(node)];
}

/** The zones that its affinity names. */
export const zonesOf = (volume: V1PersistentVolume): string[] =>
  termsOf(volume)
    .flatMap(({ matchExpressions = [] }) => matchExpressions)
    .filter(({ key, operator }) => operator === "In" && /(zone|location)$/i.test(key))
    .flatMap(({ values = [] }) => values);

/** Azure's zone `1` is labelled `REGION-1`. */
export const namesZone = (label: string, zone: string): boolean => label === zone || label.endsWith(`-${zone}`);

export const isHostFolder = ({ spec }: V1PersistentVolume): boolean => !!(spec?.local ?? spec?.hostPath);

const LINSTOR_HOST = "linbit.com/hostname";

type Labels = Record<string, string>;

/** Piraeus turns the labels of storage pools off, and then any satellite may have disks. */
function hasLinstorDisks(labels: Labels): boolean {
  const pools = Object.keys(labels).filter((key) => key.startsWith("linbit.com/sp-"));
  return pools.length > 0 ? pools.some((key) => !/diskless/i.test(key)) : LINSTOR_HOST in labels;
}

/** CSI drivers that keep data on the disks of the Nodes with such labels, and serve it to pods on any other. */
const STORAGE_NODE_LABELS = new Map<string, (labels: Labels) => boolean>([
  ["linstor.csi.linbit.com", hasLinstorDisks],
  ["io.openebs.csi-mayastor", (labels) => labels["openebs.io/engine"] === "mayastor"],
]);

export const driverOf = ({ spec }: V1PersistentVolume) => spec?.csi?.driver ?? "";

/** Only its driver knows which Nodes have its replicas, and no PodDisruptionBudget guards the last one. */
export const isOnStorageNodes = (volume: V1PersistentVolume): boolean => STORAGE_NODE_LABELS.has(driverOf(volume));

export function isStorageNodeOf(driver: string, node: V1Node): boolean {
  return !!STORAGE_NODE_LABELS.get(driver)?.(node.metadata?.labels ?? {});
}

/** A LINSTOR volume that allows no remote access names the Nodes of its replicas. */
export function mayHaveReplicaOn(volume: V1PersistentVolume, node: V1Node): boolean {
  const namesHost = (term: V1NodeSelectorTerm) => specificIn(term).some(({ key }) => key === LINSTOR_HOST);
  return termsOf(volume).length === 0 || !termsOf(volume).every(namesHost) || isReachedFrom(volume, node);
}

/** A cloud disk is not: it outlives its zone's last Node, and attaches to the next one. */
export function isTiedToNodes(volume: V1PersistentVolume): boolean {
  const keys = termsOf(volume).flatMap(({ matchExpressions = [], matchFields = [] }) => [
    ...matchExpressions,
    ...matchFields,
  ]);
  return keys.some(({ key }) => isHostFolder(volume) || !isSharedKey(key));
}

/** A Node that was deleted, or has registered again, lacks its provisioner's labels. Its name is enough then. */
export function isReachedFrom(volume: V1PersistentVolume, node: V1Node): boolean {
  const values = valuesOf(volume);
  return (
    namesOf(node).some((name) => values.includes(name)) ||
    meetsNodeSelector({ nodeSelectorTerms: termsOf(volume) }, node)
  );
}
