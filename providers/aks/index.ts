import { resolveAccount } from "../azure/account.js";
import { readCapacity } from "../azure/capacity.js";
import { type ListedMachine, NamedMachines, ownedBy } from "../azure/namedMachines.js";
import { templateOf } from "../azure/template.js";
import type { ProviderEnvironment } from "../builtIn.js";
import { expandPlacements } from "../cloud/placements.js";
import type { MachineProvider } from "../contract.js";
import { AgentPoolMachines } from "./machines.js";
import type { AksSettings } from "./settings.js";

/** The API's definition allows 40, but Azure's own Karpenter provider stops here. */
const LONGEST_NAME = 34;

/**
 * Machines that AKS creates and joins. There is no `restart`: the API has none, and AKS withdraws support from nodes
 * that are changed through the virtual machine API.
 *
 * @experimental It rests on a preview API.
 */
export function createProvider(settings: AksSettings, environment: ProviderEnvironment): MachineProvider {
  const account = resolveAccount("aks", settings, environment);
  const pool = new AgentPoolMachines(account, settings);
  const machines = new NamedMachines(pool.manager, pool);
  return {
    describe: () =>
      Promise.resolve({
        template: templateOf({
          resourceGroup: settings.resourceGroup.toLowerCase(),
          cluster: settings.cluster.toLowerCase(),
          agentPool: settings.agentPool,
          spot: settings.spot,
          osSku: settings.osSku,
          disk: settings.disk,
          mode: settings.mode,
          subnetId: settings.subnetId,
          podSubnetId: settings.podSubnetId,
          fips: settings.fips,
          encryptionAtHost: settings.encryptionAtHost,
        }),
        placements: expandPlacements(settings),
        maxNameLength: LONGEST_NAME,
        defaultJoin: "managed",
        inPlace: false,
        scope: account.subscriptionId,
      }),

    scope: () => Promise.resolve(account.subscriptionId),
    beginCreate: (request, signal) => machines.beginCreate(request, signal),
    delete: (machine, signal) => machines.delete(machine, signal),
    update: (machine, signal) => machines.updateTags(machine, settings.tags ?? {}, signal),
    drifted: (machine: ListedMachine) => machine.drift,

    async capacity(signal) {
      const call = { action: `look up the sizes of cluster ${settings.cluster}`, signal };
      const { sizes, disk } = settings;
      return readCapacity(pool.manager, { ...(await pool.cluster(call)), sizes, diskGib: disk?.sizeGb }, call);
    },

    async list(owner, signal) {
      const sightings = await pool.list({ action: `list the machines of agent pool ${settings.agentPool}`, signal });
      return sightings.flatMap((sighting) => ownedBy(owner, sighting) ?? []);
    },

    // AKS has no health information beyond the list.
    async onHealthCheck({ machine }, next) {
      if (machine.state !== "stopped") return next();
      const message = "its virtual machine was evicted or deleted";
      return { status: "unhealthy", reason: "NoVirtualMachine", message };
    },
  };
}

export function pinnedInputs(settings: AksSettings, run: ProviderEnvironment): Record<string, string> {
  const { subscriptionId, environment } = resolveAccount("aks", settings, run);
  return { subscriptionId, environment };
}
