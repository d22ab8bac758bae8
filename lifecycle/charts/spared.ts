// Which of the objects that a failed revision added must outlast its undo.
import type { V1PersistentVolumeClaim, V1StatefulSet } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { type KubeObject, nameOf, Pods, Secrets, timeOf, uidOf, VolumeClaims } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { dependentsOf } from "./dependents.js";
import type { Revision } from "./history.js";
import { holdsData, isCustomResource, isEmpty, type Live } from "./manifest.js";

export async function findSpared(api: KubeApi, added: Live[], failed: Revision): Promise<KubeObject[]> {
  // Both times are the API server's, and Helm stores a revision before it touches an object.
  const began = timeOf(failed.secret.metadata?.creationTimestamp) ?? Infinity;
  const isOlder = ({ metadata }: KubeObject) => (timeOf(metadata?.creationTimestamp) ?? 0) < began;
  const claims = (await claimsBeside(api, added)).filter((claim) => !isEmpty(claim));
  const owners = await ownersThatStay(api, added, isOlder);
  const lives = added.map(({ live }) => live);
  const staying = lives.filter(
    (live) =>
      isOlder(live) ||
      !isMadeBy(failed, live) ||
      owners.has(uidOf(live)) ||
      // Its operator would delete what it stands for, or is itself about to go and would leave it stuck.
      (isCustomResource(live) && Boolean(live.metadata?.finalizers?.length)),
  );
  const stateful = lives.filter((live) => claims.some((claim) => mounts(live, claim)));

  const isSpared = (live: KubeObject) =>
    staying.includes(live) ||
    // The spec of an empty claim, which cannot be changed, may be the very fault.
    (holdsData(live) && !isEmpty(live)) ||
    // A workload that stays may now mount what the failed revision brought.
    (["ConfigMap", "Secret", "ServiceAccount"].includes(live.kind ?? "") && staying.some((by) => names(by, live))) ||
    // A database stores its first password in its volume, and the chart would generate another.
    (live.kind === "Secret" && stateful.some((by) => names(by, live)));
  return added.filter(({ live }) => isSpared(live)).map(({ object }) => object);
}

/** Another release or an operator may have made it first, which is then why this revision failed. */
function isMadeBy({ labels, secret }: Revision, { metadata }: KubeObject): boolean {
  const owner = (key: string) => metadata?.annotations?.[`meta.helm.sh/release-${key}`];
  return owner("name") === labels.name && owner("namespace") === secret.metadata?.namespace;
}

/** The UIDs of those that would take a claim with a volume with them, or a pod or Secret that they have adopted. */
async function ownersThatStay(api: KubeApi, added: Live[], isOlder: (object: KubeObject) => boolean) {
  const slim = ({ metadata }: KubeObject) => ({ metadata });
  const precious = [
    ...(await dependentsOf(api, added, VolumeClaims)).filter(({ object }) => !isEmpty(object)),
    ...(await dependentsOf(api, added, Pods, slim)).filter(({ object }) => isOlder(object)),
    ...(await dependentsOf(api, added, Secrets, slim)).filter(({ object }) => isOlder(object)),
  ];
  return new Set(precious.map(({ root }) => root));
}

async function claimsBeside(api: KubeApi, objects: Live[]): Promise<V1PersistentVolumeClaim[]> {
  const namespaces = [...new Set(objects.flatMap(({ ref }) => ref.namespace ?? []))];
  const lists = await Promise.all(
    namespaces.map((namespace) => api.list(VolumeClaims, { namespace }).catch(ignoring(403))),
  );
  return lists.flatMap((list) => list?.items ?? []);
}

/** Whether a workload's pod template has the object's name anywhere. */
function names(workload: KubeObject, object: KubeObject): boolean {
  const podSpec = (workload as V1StatefulSet).spec?.template?.spec ?? {};
  return JSON.stringify(podSpec).includes(JSON.stringify(nameOf(object)));
}

function mounts(workload: KubeObject, claim: KubeObject): boolean {
  if (workload.metadata?.namespace !== claim.metadata?.namespace) return false;
  const templates = workload.kind === "StatefulSet" ? (workload as V1StatefulSet).spec?.volumeClaimTemplates : [];
  const stem = nameOf(claim).replace(/-\d+$/, "");
  return names(workload, claim) || (templates ?? []).some((each) => `${nameOf(each)}-${nameOf(workload)}` === stem);
}
