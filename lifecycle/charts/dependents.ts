// What the garbage collector deletes along with a release's objects.
import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { type Kind, type KubeObject, nameOf, Namespaces, Pods, refOf, uidOf, VolumeClaims } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { findLive, isCustomResource, type Live, type Located, readLive } from "./manifest.js";
import { notReadyNodes } from "./workers.js";

export interface Dependent<T> {
  object: T;
  /** The UID of the object that it goes with. */
  root: string;
}

/** The objects of a kind that belong to one of `roots`, through any chain of owners that this identity may read. */
export async function dependentsOf<T extends KubeObject>(
  api: KubeApi,
  roots: Live[],
  kind: Kind<T>,
  trim?: (object: T) => T,
): Promise<Dependent<T>[]> {
  const known = new Map<string, string | undefined>(roots.map(({ live }) => [uidOf(live), uidOf(live)]));
  const rootOf = async ({ metadata }: KubeObject): Promise<string | undefined> => {
    const owners = metadata?.ownerReferences ?? [];
    const owner = owners.find(({ controller }) => controller) ?? owners[0];
    if (!owner) return undefined;
    if (!known.has(owner.uid)) {
      // Owners can form a cycle.
      known.set(owner.uid, undefined);
      const sought = { apiVersion: owner.apiVersion, kind: owner.kind, metadata: { name: owner.name } };
      // Another tenant's API being away must not hold this release up.
      const impatient = api.with({ retryTimeoutMs: 0 });
      const [found] = await findLive(impatient, [sought], metadata?.namespace ?? "").catch(() => []);
      known.set(owner.uid, found && (await rootOf(found.live)));
    }
    return known.get(owner.uid);
  };

  // A cluster-wide custom resource can own a claim anywhere, or its Namespace. Pods and Secrets are too many to search.
  const isAnywhere = kind === VolumeClaims && roots.some(({ ref, live }) => !ref.namespace && isCustomResource(live));
  const everywhere = isAnywhere ? await api.list(kind, {}, trim).catch(ignoring(403)) : undefined;
  const namespaces = everywhere && (await api.list(Namespaces).catch(ignoring(403)));
  const objects = everywhere?.items ?? [];
  for (const namespace of new Set(everywhere ? [] : roots.flatMap(({ ref }) => ref.namespace ?? []))) {
    objects.push(...((await api.list(kind, { namespace }, trim).catch(ignoring(403)))?.items ?? []));
  }

  const dependents: Dependent<T>[] = [];
  for (const object of objects) {
    const namespace = namespaces?.items.find((each) => nameOf(each) === object.metadata?.namespace);
    const root = (await rootOf(object)) ?? (namespace && (await rootOf(namespace)));
    if (root) dependents.push({ object, root });
  }
  return dependents;
}

/** The claims that go with a StatefulSet or a custom resource among the objects. */
export async function ownedClaims(api: KubeApi, deleted: Live[]): Promise<Dependent<KubeObject>[]> {
  const claims = await dependentsOf(api, deleted, VolumeClaims);
  // A pod's ephemeral volume is meant to go with it.
  return claims.filter(({ object }) => object.metadata?.ownerReferences?.[0]?.kind !== "Pod");
}

export async function withOwnedClaims(api: KubeApi, deleted: Live[]): Promise<KubeObject[]> {
  const { apiVersion, kind } = VolumeClaims;
  const claims = (await ownedClaims(api, deleted)).map(({ object }) => ({ ...object, apiVersion, kind }));
  return [...deleted.map(({ object }) => object), ...claims];
}

/** The pods that go when these objects do. Those on a NotReady Node are left out, since no kubelet will stop them. */
export async function dependentPods(api: KubeApi, objects: Located[]): Promise<Located[]> {
  const slim = ({ metadata, spec }: V1Pod): V1Pod => {
    const { name, namespace, uid, ownerReferences } = metadata ?? {};
    return { metadata: { name, namespace, uid, ownerReferences }, spec: { nodeName: spec?.nodeName, containers: [] } };
  };
  const pods = await dependentsOf(api, await readLive(api, objects), Pods, slim);
  const deadNodes = pods.length > 0 ? await notReadyNodes(api).catch(ignoring(403)) : undefined;
  return pods
    .filter(({ object }) => !deadNodes?.has(object.spec?.nodeName ?? ""))
    .map(({ object }) => ({ kind: Pods, ref: refOf(object), object }));
}
