import type { V1APIGroup, V1APIResourceList, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import { isRecord } from "../../inputs/parse.js";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, type Kind, type KubeObject, nameOf, type Ref } from "../../kube/kinds.js";
import { parseDocuments } from "./helmYaml.js";

const itemsOf = (value: unknown): unknown[] | undefined =>
  isRecord(value) && String(value.kind).endsWith("List") && Array.isArray(value.items) ? value.items : undefined;

function flatten(value: unknown): KubeObject[] {
  if (!isRecord(value) || typeof value.kind !== "string") return [];
  return itemsOf(value)?.flatMap(flatten) ?? [value];
}

export function objectsOf(manifest = ""): KubeObject[] {
  return parseDocuments(manifest).flatMap(flatten);
}

const RESOURCE_POLICY = "helm.sh/resource-policy";
const SEPARATOR = /^--- *$/m;

/** The objects of those documents that hold all the words. Parsing the whole of a large chart takes seconds. */
export function objectsMentioning(manifest: string | undefined, words: string[]): KubeObject[] {
  const documents = (manifest ?? "").split(SEPARATOR);
  return documents.filter((text) => words.every((word) => text.includes(word))).flatMap((text) => objectsOf(text));
}

/** Helm's uninstall reads a resource policy only at the top of a document, so it would delete these. */
export function keptInLists(manifest = ""): KubeObject[] {
  const documents = manifest.split(SEPARATOR).filter((text) => text.includes(RESOURCE_POLICY));
  return documents.flatMap(parseDocuments).filter(itemsOf).flatMap(flatten).filter(resourcePolicyOf);
}

/** Replaces or drops objects. A document keeps its text unless `edit` changes one of its objects. */
export function editManifest(manifest: string, edit: (object: KubeObject) => KubeObject | undefined): string {
  const editDocument = (text: string) => {
    const objects = objectsOf(text);
    const edited = objects.map(edit);
    if (edited.every((object, index) => object === objects[index])) return [text];
    const items = edited.filter((object) => object !== undefined);
    // Outside their List, its items would lose its resource policy.
    const list = parseDocuments(text).filter(isRecord).filter(itemsOf).find(resourcePolicyOf);
    const documents = list && items.length > 0 ? [{ ...list, items }] : items;
    return documents.map((document) => `\n# Edited by Muster\n${JSON.stringify(document)}\n`);
  };
  return manifest.split(SEPARATOR).flatMap(editDocument).join("---");
}

export function hookEventsOf(object: KubeObject): string[] {
  const events = object.metadata?.annotations?.["helm.sh/hook"];
  return events ? events.split(",").map((event) => event.trim().toLowerCase()) : [];
}

export const isHook = (object: KubeObject): boolean => hookEventsOf(object).length > 0;
export const titleOf = (object: KubeObject): string => `${object.kind} ${keyOf(object)}`;
export const resourcePolicyOf = ({ metadata }: KubeObject) => metadata?.annotations?.[RESOURCE_POLICY];

const groupOf = ({ apiVersion }: KubeObject) => apiVersion?.split("/").at(-2);

/** The same for one object in two revisions of a release in `namespace`. */
export function identityOf(object: KubeObject, namespace: string): string {
  return [groupOf(object), object.kind, object.metadata?.namespace || namespace, nameOf(object)].join("/");
}

export function objectsMissingFrom(others: KubeObject[], objects: KubeObject[], namespace: string): KubeObject[] {
  const present = new Set(others.map((object) => identityOf(object, namespace)));
  return objects.filter((object) => !present.has(identityOf(object, namespace)));
}

/** Whether deleting it also deletes data that the chart cannot make again. */
export function holdsData(object: KubeObject): boolean {
  if (groupOf(object) === "apiextensions.k8s.io") return true;
  return !groupOf(object) && ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].includes(object.kind ?? "");
}

/** A claim without a volume, or a volume that no claim has had. */
export function isEmpty(object: KubeObject): boolean {
  return ["Pending", "Available"].includes((object as V1PersistentVolumeClaim).status?.phase ?? "");
}

export function isCustomResource(object: KubeObject): boolean {
  const group = groupOf(object) ?? "";
  return group.includes(".") && !group.endsWith(".k8s.io");
}

export interface Located {
  /** At a version that the cluster serves, which need not be the object's. */
  kind: Kind;
  ref: Ref;
  object: KubeObject;
}

export interface Live extends Located {
  live: KubeObject;
}

/** Whether an object of a release in `namespace` is the located one. A cluster-wide one may name any namespace. */
export function isAt({ ref, object: located }: Located, object: KubeObject, namespace: string): boolean {
  const isInNamespace = !ref.namespace || ref.namespace === (object.metadata?.namespace || namespace);
  return (
    object.kind === located.kind && groupOf(object) === groupOf(located) && nameOf(object) === ref.name && isInNamespace
  );
}

/** Where each object lives in the API, leaving out those of a kind that the cluster does not serve. */
export async function locate(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Located[]> {
  const answers = new Map<string, (Partial<V1APIResourceList & V1APIGroup> & KubeObject) | undefined>();
  // With no kind and no name after it, the path of a group lists its versions, and that of a version its kinds.
  const discover = async (path: string) => {
    if (!answers.has(path)) answers.set(path, await api.get({ apiVersion: path, kind: "", plural: "" }, { name: "" }));
    return answers.get(path);
  };
  const at = async (apiVersion: string, object: KubeObject): Promise<Located | undefined> => {
    const resources = (await discover(apiVersion))?.resources;
    const resource = resources?.find(({ kind, name }) => kind === object.kind && !name.includes("/"));
    if (!resource) return undefined;
    const ref = {
      name: nameOf(object),
      namespace: resource.namespaced ? object.metadata?.namespace || namespace : undefined,
    };
    return { kind: { apiVersion, kind: resource.kind, plural: resource.name }, ref, object };
  };
  const located: Located[] = [];
  for (const object of objects) {
    const group = groupOf(object);
    let found = await at(object.apiVersion ?? "v1", object);
    const versions = found || !group ? [] : ((await discover(group))?.versions ?? []);
    for (const { groupVersion } of versions) found ??= await at(groupVersion, object);
    if (found) located.push(found);
  }
  return located;
}

/** Adds each object as the cluster has it now, leaving out those that are absent. */
export async function readLive(api: KubeApi, located: Located[]): Promise<Live[]> {
  const entries = await Promise.all(
    located
      .filter(({ ref }) => ref.name)
      .map(async (entry) => ({ ...entry, live: await api.get(entry.kind, entry.ref) })),
  );
  return entries.filter((entry): entry is Live => entry.live !== undefined);
}

export async function findLive(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Live[]> {
  return readLive(api, await locate(api, objects, namespace));
}

/** The same without those that cannot be read, which Helm's upgrade passes over too. */
export async function findReadable(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Live[]> {
  const reads = (await locate(api, objects, namespace)).map((entry) => readLive(api, [entry]).catch(() => []));
  return (await Promise.all(reads)).flat();
}
