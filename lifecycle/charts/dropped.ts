// An object that an upgrade drops may be on its way to a chart that comes later in the run, which would make it anew
// and empty. Pulumi shows a release nothing of the charts after it, so what could not be made again stops the upgrade.
import type { V1CustomResourceDefinition } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { createdAt, type KubeObject, uidOf } from "../../kube/kinds.js";
import { abridged } from "../../support/log.js";
import { ownedClaims } from "./dependents.js";
import { helmLosesConvertedObjects } from "./helm.js";
import { fingerprintOf, type History, type Revision } from "./history.js";
import {
  findReadable,
  holdsData,
  identityOf,
  isAt,
  isEmpty,
  isHook,
  type Live,
  objectsMissingFrom,
  resourcePolicyOf,
  titleOf,
} from "./manifest.js";
import { listOtherReleases, lists } from "./otherReleases.js";
import type { WantedRelease } from "./release.js";
import { isTakenOver } from "./takenOver.js";

/** Why the upgrade from `current` to the rendered objects must not run, if it must not. */
export async function refusalToDrop(
  api: KubeApi,
  wanted: WantedRelease,
  history: History,
  current: Revision,
  rendered: KubeObject[],
): Promise<string | undefined> {
  const { spec } = wanted;
  const objects = rendered.filter((object) => !isHook(object));
  if (await helmLosesConvertedObjects(api.options.signal)) {
    const versions = new Map(current.objects.map((old) => [identityOf(old, spec.namespace), old.apiVersion]));
    const converted = objects.filter(
      (object) => (versions.get(identityOf(object, spec.namespace)) ?? object.apiVersion) !== object.apiVersion,
    );
    if (converted.length > 0) {
      const titles = abridged(converted.map(titleOf));
      return `this Helm would delete ${titles}, whose apiVersion changes. Install Helm 4.1.1 or later, or Helm 3.`;
    }
  }
  const dropped = objectsMissingFrom(objects, current.objects, spec.namespace);
  const doomed = (await findReadable(api, dropped, spec.namespace)).filter(
    ({ live, ...entry }) =>
      resourcePolicyOf(live) !== "keep" &&
      !isTakenOver(live, spec) &&
      !live.metadata?.deletionTimestamp &&
      !objects.some((object) => isAt(entry, object, spec.namespace)),
  );
  const claims = (await ownedClaims(api, doomed)).filter(
    ({ object }) => !isEmpty(object) && !object.metadata?.deletionTimestamp,
  );
  const reverted = await firstRevertedIn(history, wanted);
  const reasonFor = async ({ live }: Live) => {
    if (await hasData(api, live)) return "with its data";
    if (claims.some(({ root }) => root === uidOf(live))) return "with its PersistentVolumeClaims";
    return reverted && createdAt(live) < createdAt(reverted.secret) ? "which it took over" : undefined;
  };
  const judged = await Promise.all(doomed.map(async (entry) => ({ ...entry, reason: await reasonFor(entry) })));
  const precious = judged.filter(({ reason }) => reason);
  const others = precious.length > 0 ? await listOtherReleases(api, spec) : [];
  const lost = precious.filter((entry) => !others.some((other) => lists(other, entry)));
  if (lost.length === 0) return undefined;
  return (
    `it would delete ${abridged(
      lost.map(({ object, reason }) => `${titleOf(object)} (${reason})`),
      10,
    )}. If an object ` +
    "moves to another chart, set its annotations meta.helm.sh/release-name and meta.helm.sh/release-namespace to that " +
    "release. To keep it without a chart, annotate it helm.sh/resource-policy=keep. If it is to go, run kubectl delete " +
    "--wait=false on it. Then run again."
  );
}

/** If the program goes back to an earlier revision, the one after that. Whatever is older was not made by it. */
async function firstRevertedIn(history: History, wanted: WantedRelease): Promise<Revision | undefined> {
  const fingerprint = await wanted.fingerprint();
  return history[history.findIndex((revision) => fingerprintOf(revision, history) === fingerprint) - 1];
}

async function hasData(api: KubeApi, live: KubeObject): Promise<boolean> {
  if (!holdsData(live)) return false;
  if (live.kind !== "CustomResourceDefinition") return !isEmpty(live);
  const { group, names, versions } = (live as V1CustomResourceDefinition).spec;
  const version = versions.find(({ served, storage }) => served && storage) ?? versions.find(({ served }) => served);
  if (!version) return true;
  const kind = { apiVersion: `${group}/${version.name}`, kind: names.kind, plural: names.plural };
  // Objects that cannot be listed, as when their conversion webhook is down, may well exist.
  return api
    .with({ retryTimeoutMs: 5000 })
    .list(kind, {}, () => ({}))
    .then(
      ({ items }) => items.length > 0,
      () => true,
    );
}
