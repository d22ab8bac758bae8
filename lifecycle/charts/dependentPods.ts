import type { V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { type KubeObject, Pods, refOf, uidOf } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { findLive, type Located, readLive } from "./manifest.js";
import { notReadyNodes } from "./workers.js";

/**
 * The pods that go when these objects do, through any chain of controllers. Those on a NotReady Node are left out, since
 * no kubelet will stop them. So is what this identity may not read.
 */
export async function dependentPods(api: KubeApi, objects: Located[]): Promise<Located[]> {
  const verdicts = new Map<string, Promise<boolean>>();
  for (const { live } of await readLive(api, objects)) verdicts.set(uidOf(live), Promise.resolve(true));

  const isDependent = async ({ metadata }: KubeObject, above: string[]): Promise<boolean> => {
    const owner = metadata?.ownerReferences?.find(({ controller }) => controller);
    if (!owner || above.includes(owner.uid)) return false;
    if (!verdicts.has(owner.uid)) {
      const sought = { apiVersion: owner.apiVersion, kind: owner.kind, metadata: { name: owner.name } };
      // Another tenant's API being away must not hold this release up.
      const verdict = findLive(api.with({ retryTimeoutMs: 0 }), [sought], metadata?.namespace ?? "").then(
        ([found]) => found !== undefined && isDependent(found.live, [...above, owner.uid]),
        () => false,
      );
      verdicts.set(owner.uid, verdict);
    }
    return verdicts.get(owner.uid) ?? false;
  };

  const slim = ({ metadata, spec }: V1Pod): V1Pod => {
    const { name, namespace, uid, ownerReferences } = metadata ?? {};
    return { metadata: { name, namespace, uid, ownerReferences }, spec: { nodeName: spec?.nodeName, containers: [] } };
  };
  const pods: V1Pod[] = [];
  for (const namespace of new Set(objects.flatMap(({ ref }) => ref.namespace ?? []))) {
    const list = await api.list(Pods, { namespace }, slim).catch(ignoring(403));
    for (const pod of list?.items ?? []) if (await isDependent(pod, [])) pods.push(pod);
  }
  const deadNodes = pods.length > 0 ? await notReadyNodes(api).catch(ignoring(403)) : undefined;
  return pods
    .filter(({ spec }) => !deadNodes?.has(spec?.nodeName ?? ""))
    .map((pod) => ({ kind: Pods, ref: refOf(pod), object: pod }));
}
