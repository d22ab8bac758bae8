// A displaced pod has no `pod-template-hash`, so it drops out of whatever selects it by that label.
import type { V1LabelSelector, V1NetworkPolicy, V1NetworkPolicyPeer, V1Pod } from "@kubernetes/client-node";
import type { KubeApi } from "../../kube/api.js";
import { keyOf, nameOf, NetworkPolicies, Services } from "../../kube/kinds.js";
import { ignoring } from "../../kube/transport.js";
import { lazily } from "../../support/concurrency.js";
import { selects } from "./budgets.js";
import { TEMPLATE_HASH } from "./podRules.js";

type Peers = V1NetworkPolicyPeer[];

interface Dependent {
  name: string;
  selector?: V1LabelSelector;
  /** Absent if it may select pods of any namespace. */
  namespace?: string;
}

export function dependsOnHash(selector: V1LabelSelector | undefined, { metadata }: V1Pod): boolean {
  const others = Object.entries(metadata?.labels ?? {}).filter(([key]) => key !== TEMPLATE_HASH);
  return selects(selector, metadata?.labels) !== selects(selector, Object.fromEntries(others));
}

/** Finds the Service or NetworkPolicy that would treat a pod differently once it is displaced. It lists them once. */
export function revisionSelectors(api: KubeApi): (pod: V1Pod) => Promise<string | undefined> {
  const dependents = lazily(async (): Promise<Dependent[]> => {
    const [services, policies] = await Promise.all([
      api.list(Services, {}).catch(ignoring(403)),
      api.list(NetworkPolicies, {}).catch(ignoring(403)),
    ]);
    const ofServices = (services?.items ?? []).map((service) => ({
      name: `Service ${nameOf(service)}`,
      selector: { matchLabels: service.spec?.selector },
      namespace: service.metadata?.namespace,
    }));
    const all = [...ofServices, ...(policies?.items ?? []).flatMap(selectorsOf)];
    return all.filter(({ selector }) => JSON.stringify(selector)?.includes(TEMPLATE_HASH));
  });
  return async (pod) => {
    const own = pod.metadata?.namespace;
    const applies = ({ namespace = own, selector }: Dependent) => namespace === own && dependsOnHash(selector, pod);
    return (await dependents()).find(applies)?.name;
  };
}

function selectorsOf(policy: V1NetworkPolicy): Dependent[] {
  const { podSelector, ingress = [], egress = [] } = policy.spec ?? {};
  // The client's types call this field `_from`.
  const sources = ingress.flatMap((rule: { _from?: Peers; from?: Peers }) => rule.from ?? []);
  const peers: Peers = [{ podSelector }, ...sources, ...egress.flatMap(({ to }) => to ?? [])];
  return peers.map((peer) => ({
    name: `NetworkPolicy ${keyOf(policy)}`,
    selector: peer.podSelector,
    namespace: peer.namespaceSelector ? undefined : policy.metadata?.namespace,
  }));
}
