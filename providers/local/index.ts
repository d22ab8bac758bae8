import { setTimeout as delay } from "node:timers/promises";
import type { ProviderEnvironment } from "../builtIn.js";
import type { MachineInfo, MachineProvider, MachineRequest } from "../contract.js";
import { addressOf } from "./cluster/network.js";
import { allClusters, type ClusterRecord, stateFolder } from "./cluster/record.js";
import { findRuntime } from "./host/requirements.js";
import * as real from "./machine/real.js";
import { allMachines, isReal, type MachineRecord, providerIdOf, readMachine } from "./machine/record.js";
import { runOnMachine } from "./machine/run.js";
import type { LocalSettings } from "./settings.js";
import { requireKwok } from "./simulation/kwok.js";
import { createSimulated, removeSimulated, removeUnrecorded } from "./simulation/machine.js";

type Named = Pick<MachineInfo, "name" | "owner">;

/** The settings say what new machines are. Existing ones, of either kind, are handled by their records. */
export function createProvider({ zones, simulated }: LocalSettings, environment: ProviderEnvironment): MachineProvider {
  let found: ClusterRecord | undefined;
  const cluster = () => (found ??= findCluster(environment.cluster));

  function requireSupport(): void {
    if (simulated) return requireKwok();
    if (cluster().simulated) {
      throw new Error("machine.local: a LocalCluster with `simulated: true` needs `machine.local.simulated`");
    }
    findRuntime();
  }

  function existing({ name, owner }: Named): MachineRecord {
    const machine = readMachine(cluster(), name);
    if (machine?.owner !== owner) throw new Error(`There is no local machine ${name} of this pool`);
    return machine;
  }

  async function begin(request: MachineRequest, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const machine = readMachine(cluster(), request.name);
    if (!machine) {
      requireSupport();
      return simulated
        ? createSimulated(cluster(), request, simulated, signal)
        : real.createReal(cluster(), request, signal);
    }
    if (machine.owner !== request.owner) throw new Error(`The local machine ${request.name} belongs to another pool`);
    if (isReal(machine)) await real.adoptReal(cluster(), machine, request);
  }

  async function wait(named: Named, signal: AbortSignal): Promise<MachineInfo> {
    const machine = existing(named);
    if (isReal(machine)) await real.untilBooted(cluster(), machine.name, signal);
    else await delay(Math.max(0, Date.parse(machine.bootedAt) - Date.now()), undefined, { signal });
    return { ...infoOf(cluster(), machine), state: "running" };
  }

  async function remove({ name, owner }: Named, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const machine = readMachine(cluster(), name);
    if (machine && machine.owner !== owner) return;
    if (machine) return isReal(machine) ? real.removeReal(cluster(), name) : removeSimulated(cluster(), name, signal);
    return simulated ? removeUnrecorded(cluster(), name, signal) : real.removeReal(cluster(), name);
  }

  return {
    async beginCreate(request, signal) {
      await begin(request, signal);
      return {
        name: request.name,
        wait: (signal) => wait(request, signal),
        cleanup: (signal) => remove(request, signal),
      };
    },
    list: (owner, signal) =>
      promised(signal, () =>
        allMachines(cluster()).flatMap((machine) => (machine.owner === owner ? infoOf(cluster(), machine) : [])),
      ),
    delete: remove,
    describe: (signal) =>
      promised(signal, () => {
        cluster();
        requireSupport();
        return {
          template: simulated ? { simulated } : {},
          placements: zones && [...new Set(zones)].map((zone) => ({ zone })),
          defaultJoin: "kubelet",
          inPlace: !simulated,
        };
      }),
    ...(!simulated && {
      async restart(named, signal) {
        signal.throwIfAborted();
        const machine = existing(named);
        if (!isReal(machine)) throw new Error(`${machine.name} is simulated, and cannot be restarted`);
        await real.stopReal(cluster(), machine);
        await real.startReal(cluster(), machine);
        await real.untilBooted(cluster(), machine.name, signal);
      },
      run: async (machine, script, signal) => runOnMachine(cluster(), existing(machine).name, script, signal),
      async onHealthCheck({ machine }, next) {
        // Its Node stays Ready for most of a minute more.
        if (machine.state === "stopped") {
          return { status: "unhealthy", reason: "ProcessesEnded", message: "its processes have ended" };
        }
        const health = await next();
        const failure = health.status !== "healthy" && real.kubeletFailure(cluster(), machine.name);
        return failure ? { ...health, message: `its kubelet keeps exiting: ${failure}` } : health;
      },
    }),
  };
}

function promised<T>(signal: AbortSignal, work: () => T): Promise<T> {
  return new Promise((resolve) => {
    signal.throwIfAborted();
    resolve(work());
  });
}

function findCluster({ uid, server }: ProviderEnvironment["cluster"]): ClusterRecord {
  const cluster = allClusters().find((candidate) => candidate.uid === uid);
  if (cluster) return cluster;
  throw new Error(
    `machine.local needs the kubeconfig of a LocalCluster, and the cluster at ${server} is not one of those in ${stateFolder()}`,
  );
}

function infoOf(cluster: ClusterRecord, machine: MachineRecord): MachineInfo {
  const { name, owner, revision, placement, createdAt } = machine;
  const common = { name, owner, revision, placement, createdAt, nodeName: name };
  const providerId = providerIdOf(cluster, name);
  return isReal(machine)
    ? { ...common, providerId, state: real.stateOf(cluster, name), addresses: [addressOf(cluster, machine.slot)] }
    : { ...common, providerId, state: Date.now() < Date.parse(machine.bootedAt) ? "creating" : "running" };
}
