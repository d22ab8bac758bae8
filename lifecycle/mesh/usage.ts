// Who still depends on a revision. Without its control plane, a sidecar fails once its certificate expires, and a
// tag's webhook refuses every new pod that it selects.
import type { V1CronJob, V1PodTemplateSpec } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import {
  DaemonSets,
  defineKind,
  Deployments,
  keyOf,
  type Kind,
  type KubeObject,
  nameOf,
  Namespaces,
  Pods,
  StatefulSets,
} from "../../kube/kinds.js";
import { hasStatus } from "../../kube/transport.js";
import { abridged } from "../../support/log.js";
import { isFinished } from "../drain/podRules.js";

const REVISION = "istio.io/rev";
/** A tag, such as the `default` behind `istio-injection=enabled`, is a webhook configuration with both labels. */
const TAG = "istio.io/tag";
/** Istio's injector gives this label to sidecars' pods and to gateways. */
const INJECTED = "service.istio.io/canonical-name";

const Webhooks = defineKind<KubeObject>("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
const CronJobs = defineKind<V1CronJob>("batch/v1", "CronJob");

export const CANNOT_LIST_USERS =
  "Muster lacks the permission to list the MutatingWebhookConfigurations, namespaces, workloads and pods that may use it";

export async function usersOf(api: KubeApi, revision: string): Promise<string[]> {
  return (await Promise.all([tagsOf, namespacesOf, workloadsOf, podsOf].map((find) => find(api, revision)))).flat();
}

/** Why the revision has to stay, or nothing if it is unused. */
export async function whyInUse(api: KubeApi, revision: string): Promise<string | undefined> {
  try {
    const users = await usersOf(api, revision);
    return users.length > 0 ? `it is used by ${abridged(users)}` : undefined;
  } catch (error) {
    if (!hasStatus(error, 403)) throw error;
    return CANNOT_LIST_USERS;
  }
}

export const howToMoveTo = (revision: string): string =>
  `Point its tags and ${REVISION} labels at ${revision}, and restart the pods.`;

export const HOW_TO_LEAVE = `Remove its tags and ${REVISION} labels, and restart the pods so that they lose their sidecars.`;

async function tagsOf(api: KubeApi, revision: string): Promise<string[]> {
  const { items } = await api.list(Webhooks, { labelSelector: `${REVISION}=${revision},${TAG}` });
  return items.map(({ metadata }) => `revision tag ${metadata?.labels?.[TAG]}`);
}

async function namespacesOf(api: KubeApi, revision: string): Promise<string[]> {
  const { items } = await api.list(Namespaces, { labelSelector: `${REVISION}=${revision}` });
  return items.map((namespace) => `namespace ${nameOf(namespace)}`);
}

/** These may have no pod just now. */
async function workloadsOf(api: KubeApi, revision: string): Promise<string[]> {
  const find = async <T extends KubeObject>(kind: Kind<T>, templateOf: (object: T) => V1PodTemplateSpec | undefined) =>
    (await api.list(kind)).items
      .filter((object) => templateOf(object)?.metadata?.labels?.[REVISION] === revision)
      .map((object) => `${kind.kind} ${keyOf(object)}`);
  const found = await Promise.all([
    find(Deployments, ({ spec }) => spec?.template),
    find(StatefulSets, ({ spec }) => spec?.template),
    find(DaemonSets, ({ spec }) => spec?.template),
    find(CronJobs, ({ spec }) => spec?.jobTemplate.spec?.template),
  ]);
  return found.flat();
}

async function podsOf(api: KubeApi, revision: string): Promise<string[]> {
  const { items } = await api.list(Pods, { labelSelector: INJECTED });
  // Older injectors name the revision in a label.
  return items
    .filter((pod) => !isFinished(pod))
    .filter(({ metadata }) => (metadata?.annotations?.[REVISION] ?? metadata?.labels?.[REVISION]) === revision)
    .map((pod) => `pod ${keyOf(pod)}`);
}
