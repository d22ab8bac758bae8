// Kubernetes approves no kubelet serving certificate by itself, since it cannot tell whose addresses are whose.
import type { V1CertificateSigningRequest, V1Node } from "@kubernetes/client-node";
import { isIP } from "node:net";
import type { MachineInfo } from "../../providers/contract.js";
import { type Clock, withDeadline } from "../../support/clock.js";
import type { KubeApi } from "../../kube/api.js";
import { Informer } from "../../kube/informer.js";
import { defineKind, nameOf, refOf, Services, timeOf } from "../../kube/kinds.js";
import type { Kubeconfig } from "../../kube/kubeconfig.js";
import { hasStatus, ignoring } from "../../kube/transport.js";
import { type Log, messageOf } from "../../support/log.js";

type SigningRequest = V1CertificateSigningRequest;

const SigningRequests = defineKind<SigningRequest>("certificates.k8s.io/v1", "CertificateSigningRequest");
const SERVING = { fieldSelector: "spec.signerName=kubernetes.io/kubelet-serving" };
/** A kubelet asks as soon as its Node has an address, which a cloud controller may have to give it first. */
const REQUEST_WAIT_MS = 60_000;

export interface ApprovalScope {
  api: KubeApi;
  clock: Clock;
  log: Log;
  /** Every Node of the cluster. */
  nodes: Informer<V1Node>;
  cluster: Kubeconfig["cluster"];
}

/** One of the pool's machines. */
export interface Requester {
  node?: V1Node;
  info?: MachineInfo;
}

const userOf = (node: V1Node) => `system:node:${nameOf(node)}`;
const isPending = ({ status }: SigningRequest) => !status?.conditions?.length;
const addressesOf = (node: V1Node) => node.status?.addresses?.map(({ address }) => address) ?? [];

/** The pending requests of these machines that may be approved. It warns of their others, and writes nothing. */
export async function approvableRequests(scope: ApprovalScope, machines: Requester[]): Promise<SigningRequest[]> {
  const { items } = await scope.api.list(SigningRequests, SERVING).catch(namePermission);
  const pending = Map.groupBy(items.filter(isPending), ({ spec }) => spec.username);
  const approvable: SigningRequest[] = [];
  for (const { node, info } of machines) {
    const requests = node && pending.get(userOf(node));
    if (!requests) continue;
    const { whyNotApprovable } = await import("./servingRequest.js");
    const identity = { nodeName: nameOf(node), names: await namesOf(scope, node, info) };
    for (const request of requests) {
      const reason = await Promise.resolve()
        .then(() => whyNotApprovable(request, identity))
        .catch((error: unknown) => `it cannot be read: ${messageOf(error)}`);
      if (!reason) approvable.push(request);
      else
        scope.log.warn(
          `The CertificateSigningRequest ${nameOf(request)} of ${nameOf(node)} is not approved, since ${reason}.`,
        );
    }
  }
  return approvable;
}

export async function approveRequests(scope: ApprovalScope, machines: Requester[]): Promise<void> {
  const approved = { type: "Approved", status: "True", reason: "MusterApprove", message: "Approved by Muster." };
  for (const request of await approvableRequests(scope, machines)) {
    // The version keeps the approval off a request that was denied or made anew since we read it.
    const patch = {
      metadata: { resourceVersion: request.metadata?.resourceVersion },
      status: { conditions: [approved] },
    };
    await scope.api
      .patch(SigningRequests, refOf(request), patch, "approval")
      .catch(ignoring(404, 409))
      .catch(namePermission);
  }
}

/** Waits for the first request of a machine that has just joined, and approves it. */
export async function approveNewMachine(scope: ApprovalScope, machine: Requester, signal: AbortSignal): Promise<void> {
  const { node } = machine;
  if (!node) return;
  const joinedAt = timeOf(node.metadata?.creationTimestamp) ?? 0;
  // A host that joins again keeps its name, and its earlier requests stay for a while.
  const isIts = ({ spec, metadata }: SigningRequest) =>
    spec.username === userOf(node) && (timeOf(metadata?.creationTimestamp) ?? 0) >= joinedAt;
  const late = new Error(
    `${nameOf(node)} has not requested a serving certificate. Its kubelet needs serverTLSBootstrap: true, and its Node an address. A later pulumi up approves the request.`,
  );
  const done = new AbortController();
  const api = scope.api.with({ signal: AbortSignal.any([signal, done.signal]) });
  try {
    const requests = await new Informer(api, SigningRequests, SERVING).start().catch(namePermission);
    const asked = (within: AbortSignal) => requests.until(() => requests.all().some(isIts), within);
    await withDeadline({ clock: scope.clock, signal }, REQUEST_WAIT_MS, () => late, asked);
  } catch (error) {
    if (error !== late) throw error;
    return scope.log.warn(late.message);
  } finally {
    done.abort();
  }
  await approveRequests(scope, [machine]);
}

/**
 * A kubelet writes its Node's addresses itself, so they count only where the provider knows none. A DNS name has to
 * begin with the Node's name or spell one of its addresses. Nothing counts that is another Node's or the API server's.
 */
async function namesOf(
  { api, nodes, cluster }: ApprovalScope,
  node: V1Node,
  info: MachineInfo | undefined,
): Promise<string[]> {
  const reported = addressesOf(node);
  const ips = info?.addresses?.length ? info.addresses : reported.filter((address) => isIP(address));
  const firstLabel = (name: string) => name.toLowerCase().replace(/\..*/, "");
  const labels = [
    ...[nameOf(node), info?.name ?? nameOf(node)].map(firstLabel),
    ...ips.flatMap((ip) => ["ip", "ec2"].map((prefix) => `${prefix}-${ip.replaceAll(".", "-")}`)),
  ].filter((label) => label !== "kubernetes");
  const hostNames = [nameOf(node), ...reported].filter((name) => !isIP(name) && labels.includes(firstLabel(name)));
  const service = await api.get(Services, { namespace: "default", name: "kubernetes" }).catch(namePermission);
  const others = nodes.all().filter((other) => nameOf(other) !== nameOf(node));
  const taken = new Set([
    URL.parse(cluster.server ?? "")?.hostname.replace(/[[\]]/g, ""),
    ...(service?.spec?.clusterIPs ?? []),
    ...others.flatMap(addressesOf),
  ]);
  // A cloud may give out an address again while the Node that had it still exists.
  return [...ips, ...hostNames].filter((name) => info?.addresses?.includes(name) || !taken.has(name));
}

function namePermission(error: unknown): never {
  if (!hasStatus(error, 403)) throw error;
  const needs = "kubelet.approveServingCertificates needs the permissions in docs/rbac-serving-certificates.yaml";
  throw new Error(`${needs}: ${error.message}`, { cause: error });
}
