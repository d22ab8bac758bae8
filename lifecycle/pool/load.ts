import { nameOf } from "../../kube/kinds.js";
import type { MachineProvider } from "../../providers/contract.js";
import { giveWay, isLarge, lazily } from "../../support/concurrency.js";
import { LocalVolumes, type PoolFacts } from "../drain/localVolumes.js";
import { Workloads } from "../drain/workloads.js";
import { updateHealth } from "../health/check.js";
import { JoinTokens } from "../join/token.js";
import type { PoolRequest } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import { stateOf } from "../model/nodeState.js";
import { describeProvider, learnScope, type MachineSettings, type ProviderConfig } from "../model/providerConfig.js";
import { isTakenOver, takerOf } from "../model/takeOver.js";
import { templateOf } from "../model/template.js";
import { hasRevision } from "../plan/stableTemplate.js";
import { PoolControl } from "../state/control.js";
import { trackForeignNodes } from "../state/foreignNodes.js";
import { listMachines, mergeInventory, ProviderUnreachable } from "../state/inventory.js";
import { inspectHosts } from "../state/joinedHosts.js";
import { relocate, relocatedId } from "../state/locations.js";
import { MachineSet, nodeInformer } from "../state/machineSet.js";
import { type Pool, type PoolState, sizeOfPool } from "../state/poolState.js";
import { PoolRecord } from "../state/record.js";
import { idOfSettings, knownSettings } from "../state/sealedSettings.js";
import { noteZones } from "../state/spread.js";
import { noteStagedMachines } from "../state/stagedMachines.js";
import { setAsideForgotten } from "../state/unrecorded.js";
import { takeBackDeletes } from "../state/unsentDeletes.js";
import { leaveToRepair } from "./halfJoined.js";

/** Every operation starts here. It writes nothing. With `watch`, the Nodes stay current until the signal. */
export async function loadPool(
  request: PoolRequest,
  { watch, control = new PoolControl(request.config.owner) }: { watch: boolean; control?: PoolControl },
): Promise<Pool> {
  const { config, services } = request;
  const { api } = services;
  const { owner, purpose } = config;
  const nodes = nodeInformer(api, owner);
  const [record, tokens] = await Promise.all([
    PoolRecord.read(api, owner, config.urn),
    JoinTokens.read(api, owner),
    watch ? nodes.start() : nodes.load(),
    control.refresh(api),
  ]);
  const givesWay = isLarge(Object.keys(record.data.machines).length);
  if (givesWay) await giveWay(services);
  const { current, providers } = await openProviders(request, record);
  const described = describeProvider(services, current);
  described.catch(() => {});
  const [inventory] = await Promise.all([
    listMachines(services, owner, providers),
    ...providers.map((via) => learnScope(services, via, via === current ? () => described : undefined)),
  ]);
  if (inventory.failures.has(current)) throw new ProviderUnreachable(inventory.failures.get(current));
  // Settings that can make no machine must not keep a pool from being deleted.
  const traits = purpose === "delete" ? await described.catch(() => ({})) : await described;
  if (givesWay) await giveWay(services);
  const workloads = lazily(() => Workloads.read(api, { watch }));
  const lastingNodes = () => nodes.all().filter((node) => !isTakenOver(node));
  const state: PoolState = {
    ...{ record, control, current, providers, nodes, tokens, workloads },
    template: templateOf(config.spec, current.settings, traits),
    machines: new MachineSet(record, nodes),
    suspectHosts: new Set(),
    joinedHosts: new Map(),
    forgotten: [],
    readLocalVolumes: lazily(() =>
      LocalVolumes.read(api, { watch, workloads, nodes: lastingNodes, pool: volumeFacts(owner, state) }),
    ),
  };
  const pool = { config, services, state };
  mergeInventory(pool, inventory);
  noteStagedMachines(pool);
  if (record.data.wanted?.autoscaling)
    state.sizesIfLost = control.data.sizes ?? { "": state.machines.serving().length };
  if (givesWay) await giveWay(services);
  if (purpose !== "delete") await inspectHosts(pool);
  setAsideForgotten(pool);
  noteZones(pool.state, sizeOfPool(pool));
  if (config.spec.takeOver || nodes.all().some(takerOf)) await trackForeignNodes(pool);
  if (purpose === "update") await takeBackDeletes(pool);
  if (purpose !== "delete") {
    await updateHealth(pool, state.machines.all());
    await Promise.all(state.machines.all().map((machine) => leaveToRepair(pool, machine)));
  }
  if (givesWay) await giveWay(services);
  return pool;
}

function volumeFacts(owner: string, { machines, record }: PoolState): PoolFacts {
  return {
    record: record.data,
    isDrainedByOthers: (node) =>
      node.metadata?.labels?.[LABEL.pool] !== owner && stateOf(node).marks.includes("draining"),
    isUnproven: (node) => {
      const stored = (machines.onNodeNamed(nameOf(node)) ?? machines.get(nameOf(node)))?.stored;
      if (stored?.unproven === "serves" && stored.phase !== "starting") return false;
      const hasFailed = stored?.staged && (stored.unproven || hasRevision(record.data.failedCanary, stored.revision));
      return !!hasFailed || stored?.phase === "starting";
    },
  };
}

/** The present settings, and every older set that may still have machines. */
async function openProviders(
  { config, services: { openProvider, randomText } }: PoolRequest,
  record: PoolRecord,
): Promise<Pick<PoolState, "current" | "providers">> {
  const known = knownSettings(config.providerStore, record.data.sealed);
  const id = idOfSettings(known, config.settings) ?? randomText(8);
  const used = new Set(Object.values(record.data.machines).map(({ source }) => source));
  // An interrupted replacement notes machines under ids of its own, so any of our settings may be theirs.
  const isUnclear = !record.exists || [...used].some((other) => !known.has(other));
  const older = [...known].filter(([other]) => other !== id && (used.has(other) || isUnclear));
  for (const other of [...used].filter((other) => !known.has(other))) {
    const location = record.data.locations?.[other];
    const settings = location && relocate(config.settings, location);
    const isCovered = settings && idOfSettings(new Map([[id, config.settings], ...older]), settings);
    if (settings && !isCovered) older.push([relocatedId(other), settings]);
  }
  const current = { id, settings: config.settings, provider: await openProvider(config.settings) };
  const open = async ([id, settings]: [string, MachineSettings]): Promise<ProviderConfig> => ({
    id,
    settings,
    provider: await openProvider(settings).catch(unusableProvider),
  });
  return { current, providers: [current, ...(await Promise.all(older.map(open)))] };
}

// Older settings that no longer open, such as a module that has moved, matter only if no others reach their machines.
function unusableProvider(error: Error): MachineProvider {
  const fail = () => Promise.reject(error);
  return { beginCreate: fail, list: fail, delete: fail };
}
