import { z } from "zod";
import type { Account } from "../azure/account.js";
import { faultIn } from "../azure/faults.js";
import type { Collection, Sighting } from "../azure/namedMachines.js";
import {
  AzureError,
  type Call,
  ignoreAbsent,
  type Operation,
  operationIn,
  ResourceManager,
} from "../azure/resourceManager.js";
import { placementOf, providerIdOf } from "../azure/template.js";
import type { MachineInfo, MachineRequest } from "../contract.js";
import { defineMachine } from "./definition.js";
import type { AksSettings } from "./settings.js";

/** Only preview versions can create a Machine, so requests go past the stable SDK's models, which lack most fields. */
export const API_VERSION = "2026-08-02-preview";

const text = z.string().nullish();
/** Loose, because a change of tags sends the whole Machine back. */
const wireMachine = z.object({
  name: z.string(),
  zones: z.array(z.string()).nullish(),
  properties: z.looseObject({
    eTag: text,
    priority: text,
    provisioningState: text,
    resourceId: text,
    tags: z.record(z.string(), z.string()).nullish(),
    hardware: z.looseObject({ vmSize: text }).nullish(),
    kubernetes: z.looseObject({ nodeName: text }).nullish(),
    network: z.looseObject({ ipAddresses: z.array(z.looseObject({ ip: text })).nullish() }).nullish(),
    status: z
      .looseObject({
        creationTimestamp: text,
        driftAction: text,
        driftReason: text,
        provisioningError: z.unknown().optional(),
        vmState: text,
      })
      .nullish(),
  }),
});
const wirePage = z.object({ value: z.array(wireMachine), nextLink: text });
const wireCluster = z.object({
  location: z.string(),
  properties: z.object({ networkProfile: z.object({ networkPlugin: text, networkPluginMode: text }).nullish() }),
});
type WireMachine = z.output<typeof wireMachine>;

/** The Machines of one agent pool. */
export class AgentPoolMachines implements Collection {
  readonly manager: ResourceManager;
  private readonly clusterPath: string;

  constructor(
    account: Account,
    private readonly settings: AksSettings,
  ) {
    this.manager = new ResourceManager(account, async (...given) => {
      return (await import("../sdks/azure.js")).createContainerService(...given);
    });
    this.clusterPath =
      `/subscriptions/${account.subscriptionId}/resourceGroups/${encodeURIComponent(settings.resourceGroup)}` +
      `/providers/Microsoft.ContainerService/managedClusters/${settings.cluster}`;
  }

  async read(name: string, call: Call): Promise<Sighting | undefined> {
    const machine = await this.get(this.urlOf("machines", name), wireMachine, call).catch(ignoreAbsent);
    return machine && this.sightingOf(machine);
  }

  async list(call: Call): Promise<Sighting[]> {
    // A missing pool has no machines, but a missing later page is a fault.
    let page = await this.get(this.urlOf("machines"), wirePage, call).catch(ignoreAbsent);
    const machines = page?.value ?? [];
    while (page?.nextLink) {
      page = await this.get(page.nextLink, wirePage, call);
      machines.push(...page.value);
    }
    return machines.map((machine) => this.sightingOf(machine));
  }

  /** The cluster's region, and the `maxPods` that AKS gives a machine in its kind of network. */
  async cluster(call: Call): Promise<{ location: string; pods?: number }> {
    const { location, properties } = await this.get(
      `${this.clusterPath}?api-version=${API_VERSION}`,
      wireCluster,
      call,
    );
    const { networkPlugin, networkPluginMode } = properties.networkProfile ?? {};
    if (networkPlugin !== "azure") return { location };
    return { location, pods: networkPluginMode === "overlay" ? 250 : 30 };
  }

  async create(request: MachineRequest, call: Call) {
    const [url, body] = [this.urlOf("machines", request.name), defineMachine(request, this.settings)];
    try {
      return { operation: await this.send("put", url, body, { "if-none-match": "*" }, call) };
    } catch (error) {
      if (error instanceof AzureError && error.absent) {
        error.message += ` Cluster ${this.settings.cluster} needs an agent pool ${this.settings.agentPool} in mode Machines.`;
      }
      throw error;
    }
  }

  async remove(name: string, call: Call): Promise<Operation> {
    try {
      return await this.send("post", this.urlOf("deleteMachines"), { machineNames: [name] }, {}, call);
    } catch (error) {
      if (error instanceof AzureError && error.message.includes("Cannot find any valid machines")) return undefined;
      throw error;
    }
  }

  private sightingOf({ name, zones, properties }: WireMachine): Sighting {
    const { status, eTag, resourceId, kubernetes } = properties;
    const where = {
      zone: zones?.[0],
      size: properties.hardware?.vmSize ?? undefined,
      spot: properties.priority === "Spot",
    };
    const addresses = properties.network?.ipAddresses?.flatMap(({ ip }) => ip ?? []);
    const drift = driftOf(properties);
    return {
      name,
      tags: properties.tags ?? {},
      fault: properties.provisioningState === "Failed" ? faultIn(status?.provisioningError) : undefined,
      facts: {
        state: stateOf(properties),
        placement: placementOf(where, this.settings),
        ...(resourceId && { providerId: providerIdOf(resourceId) }),
        ...(kubernetes?.nodeName && { nodeName: kubernetes.nodeName }),
        ...(addresses?.length && { addresses }),
        ...(status?.creationTimestamp && { createdAt: status.creationTimestamp }),
        ...(drift && { drift }),
      },
      retag: async (tags, call) => {
        // A PUT might have AKS make a new virtual machine for one that has none.
        if (stateOf(properties) !== "running") return undefined;
        const body = { zones: zones ?? undefined, properties: { ...properties, tags } };
        return this.send("put", this.urlOf("machines", name), body, { "if-match": eTag ?? "*" }, call);
      },
    };
  }

  private urlOf(...segments: string[]): string {
    const path = ["agentPools", this.settings.agentPool, ...segments].map(encodeURIComponent).join("/");
    return `${this.clusterPath}/${path}?api-version=${API_VERSION}`;
  }

  private async get<Shape extends z.ZodType>(url: string, shape: Shape, call: Call): Promise<z.output<Shape>> {
    const response = await this.manager.call(call, async (client) =>
      client.pathUnchecked(url).get({ abortSignal: call.signal }),
    );
    const parsed = shape.safeParse(response.body);
    if (parsed.success) return parsed.data;
    const message = `The response does not match API version ${API_VERSION}. ${z.prettifyError(parsed.error)}`;
    throw this.manager.error({ codes: ["UnexpectedAnswer"], message }, call);
  }

  private send(method: "put" | "post", url: string, body: unknown, headers: Record<string, string>, call: Call) {
    return this.manager.call(call, async (client) => {
      const options = { body, headers, contentType: "application/json", abortSignal: call.signal };
      return operationIn((await client.pathUnchecked(url)[method](options)).headers);
    });
  }
}

type Properties = WireMachine["properties"];

/** A Machine outlives its virtual machine. It is listed as stopped then, because it still needs deleting. */
function stateOf({ provisioningState, status }: Properties): MachineInfo["state"] {
  if (provisioningState === "Creating") return "creating";
  if (provisioningState === "Deleting") return "deleting";
  if (status?.vmState === "Deleted") return "stopped";
  if (provisioningState === "Succeeded" || provisioningState === "Updating") return "running";
  // A failed update or delete marks a Machine as failed too, while its virtual machine runs on. `vmState` is optional.
  return provisioningState === "Failed" && status?.vmState === "Running" ? "running" : "unknown";
}

function driftOf({ status }: Properties): string | undefined {
  if (status?.driftAction !== "Recreate") return undefined;
  return `AKS asks for it to be recreated${status.driftReason ? `: ${status.driftReason}` : ""}`;
}
