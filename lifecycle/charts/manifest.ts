import type { V1APIResourceList } from "@kubernetes/client-node";
import { isDeepStrictEqual } from "node:util";
import { parseAllDocuments } from "yaml";
import { isRecord } from "../../inputs/parse.js";
import type { KubeApi } from "../kube/api.js";
import { keyOf, type Kind, type KubeObject, nameOf, type Ref } from "../kube/kinds.js";

export interface ManifestChanges {
  add: string[];
  change: string[];
  remove: string[];
}

export function objectsOf(manifest = ""): KubeObject[] {
  const flatten = (value: unknown): KubeObject[] => {
    if (!isRecord(value) || typeof value.kind !== "string") return [];
    return value.kind.endsWith("List") && Array.isArray(value.items) ? value.items.flatMap(flatten) : [value];
  };
  // Warnings quote the line, which may be Secret data.
  const documents = parseAllDocuments(manifest, { uniqueKeys: false, merge: true, logLevel: "silent" });
  return [...documents].flatMap((document) => flatten(document.toJS({ maxAliasCount: -1 })));
}

export function hookEventsOf(object: KubeObject): string[] {
  const events = object.metadata?.annotations?.["helm.sh/hook"];
  return events ? events.split(",").map((event) => event.trim()) : [];
}

export const titleOf = (object: KubeObject): string => `${object.kind} ${keyOf(object)}`;

function identityOf(object: KubeObject, namespace: string): string {
  const group = object.apiVersion?.split("/").at(-2);
  return [group, object.kind, object.metadata?.namespace || namespace, nameOf(object)].join("/");
}

/** The documents of `manifest` whose objects `other` does not have. */
export function documentsMissingFrom(other: string, manifest: string, namespace: string): string[] {
  const present = new Set(objectsOf(other).map((object) => identityOf(object, namespace)));
  return manifest
    .split(/^--- *$/m)
    .filter((text) => objectsOf(text).some((object) => !present.has(identityOf(object, namespace))));
}

/** Names only, never content. */
export function compareManifests(olds: KubeObject[], news: KubeObject[], namespace: string): ManifestChanges {
  const byIdentity = (objects: KubeObject[]) =>
    new Map(objects.map((object) => [identityOf(object, namespace), object]));
  const before = byIdentity(olds);
  const changes: ManifestChanges = { add: [], change: [], remove: [] };
  for (const [identity, object] of byIdentity(news)) {
    if (!before.has(identity)) changes.add.push(titleOf(object));
    else if (!isDeepStrictEqual(before.get(identity), object)) changes.change.push(titleOf(object));
    before.delete(identity);
  }
  changes.remove = [...before.values()].filter((object) => !isKept(object)).map(titleOf);
  return changes;
}

const isKept = (object: KubeObject) => object.metadata?.annotations?.["helm.sh/resource-policy"] === "keep";

export interface Located {
  kind: Kind;
  ref: Ref;
  object: KubeObject;
}

/** Where each object lives in the API, leaving out those of a kind that the cluster does not serve. */
export async function locate(api: KubeApi, objects: KubeObject[], namespace: string): Promise<Located[]> {
  const served = new Map<string, V1APIResourceList | undefined>();
  const located: Located[] = [];
  for (const object of objects) {
    const { apiVersion = "v1", kind = "" } = object;
    if (!served.has(apiVersion)) {
      // The path of an API version, with no kind and no name after it, lists its kinds.
      served.set(apiVersion, await api.get<V1APIResourceList>({ apiVersion, kind: "", plural: "" }, { name: "" }));
    }
    const resource = served
      .get(apiVersion)
      ?.resources.find((entry) => entry.kind === kind && !entry.name.includes("/"));
    if (!resource) continue;
    const ref = {
      name: nameOf(object),
      namespace: resource.namespaced ? object.metadata?.namespace || namespace : undefined,
    };
    located.push({ kind: { apiVersion, kind, plural: resource.name }, ref, object });
  }
  return located;
}

/** The objects as the cluster has them now, without those that are absent. */
export async function readLive(api: KubeApi, located: Located[]): Promise<Located[]> {
  const live = await Promise.all(
    located
      .filter(({ ref }) => ref.name)
      .map(async (entry) => ({ ...entry, object: await api.get(entry.kind, entry.ref) })),
  );
  return live.filter((entry): entry is Located => entry.object !== undefined);
}
