// A simulated machine is a record and a Node. The Node is there from the start, and turns Ready once it has "booted".
import type { V1Node } from "@kubernetes/client-node";
import { connect, type KubeApi } from "../../../kube/api.js";
import { Nodes } from "../../../kube/kinds.js";
import { loadKubeconfig } from "../../../kube/kubeconfig.js";
import { ignoring } from "../../../kube/transport.js";
import type { MachineRequest } from "../../contract.js";
import { goArchitecture } from "../cluster/image.js";
import { type ClusterRecord, kubeconfigPath } from "../cluster/record.js";
import { forgetMachine, identityOf, labelsOf, providerIdOf, saveMachine } from "../machine/record.js";
import type { Simulation } from "../settings.js";
import { ensureSimulator, SIMULATOR_ANNOTATION } from "./simulator.js";
import { READY_AT } from "./stages.js";

const DEFAULT_MAX_PODS = 110;

const connections = new Map<string, KubeApi>();

function apiOf(cluster: ClusterRecord, signal: AbortSignal): KubeApi {
  const api =
    connections.get(cluster.id) ?? connect(loadKubeconfig({ kubeconfig: kubeconfigPath(cluster) }), { signal });
  connections.set(cluster.id, api);
  return api.with({ signal });
}

export async function createSimulated(
  cluster: ClusterRecord,
  request: MachineRequest,
  { boot = 0, podStart = 0, podStop = 0 }: Simulation,
  signal: AbortSignal,
): Promise<void> {
  const simulator = await ensureSimulator(cluster, { podStart, podStop }, signal);
  const bootedAt = new Date(Date.now() + boot).toISOString();
  const api = apiOf(cluster, signal);
  const node = nodeOf(cluster, request, { [SIMULATOR_ANNOTATION]: simulator, [READY_AT]: bootedAt });
  // The Node comes first, so that a listed machine always has one. A run that was killed may have made it already.
  const made = await api.create(Nodes, node).catch(ignoring(409));
  if (!made && !(await ownNode(api, cluster, request.name))) {
    throw new Error(`The cluster already has a Node named ${request.name}, which is not a simulated machine`);
  }
  saveMachine(cluster, { ...identityOf(request), bootedAt });
}

/** The Node goes too, or it would stay Ready for ever. */
export async function removeSimulated(cluster: ClusterRecord, name: string, signal: AbortSignal): Promise<void> {
  await apiOf(cluster, signal).delete(Nodes, { name });
  forgetMachine(cluster, name);
}

/** Removes the Node of a create that was cut short before it made its record. */
export async function removeUnrecorded(cluster: ClusterRecord, name: string, signal: AbortSignal): Promise<void> {
  if (await ownNode(apiOf(cluster, signal), cluster, name)) await removeSimulated(cluster, name, signal);
}

async function ownNode(api: KubeApi, cluster: ClusterRecord, name: string): Promise<boolean> {
  return (await api.get(Nodes, { name }))?.spec?.providerID === providerIdOf(cluster, name);
}

function nodeOf(cluster: ClusterRecord, request: MachineRequest, annotations: Record<string, string>): V1Node {
  const { name, version, join } = request;
  const maxPods = Number(join.kubelet?.flags?.["max-pods"] ?? join.kubelet?.config?.maxPods ?? DEFAULT_MAX_PODS);
  const capacity = { cpu: "32", memory: "256Gi", pods: String(maxPods) };
  const architecture = goArchitecture();
  const own = { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture };
  const unknown = { bootID: "", machineID: "", systemUUID: "", kernelVersion: "", kubeProxyVersion: "" };
  return {
    metadata: { name, annotations, labels: { ...own, ...labelsOf(request) } },
    spec: { providerID: providerIdOf(cluster, name), taints: join.taints },
    status: {
      capacity,
      allocatable: capacity,
      addresses: [{ type: "Hostname", address: name }],
      nodeInfo: {
        ...unknown,
        architecture,
        operatingSystem: "linux",
        osImage: "simulated",
        containerRuntimeVersion: "kwok",
        kubeletVersion: `v${version}${version.split(".").length === 2 ? ".0" : ""}`,
      },
    },
  };
}
