import type { V1Node } from "@kubernetes/client-node";
import type { MachineProvider } from "../../providers/contract.js";
import type { Clock } from "../../support/clock.js";
import { LocalVolumes } from "../drain/localVolumes.js";
import { Workloads } from "../drain/workloads.js";
import { updateHealth } from "../health/check.js";
import { JoinTokens } from "../join/token.js";
import type { KubeApi } from "../../kube/api.js";
import type { Informer } from "../../kube/informer.js";
import type { Kubeconfig } from "../../kube/kubeconfig.js";
import type { LeaseKeeper } from "../../kube/lease.js";
import { lazily } from "../../support/lazily.js";
import type { Log } from "../../support/log.js";
import { callProvider, READ_TIMEOUT_MS } from "../model/providerCall.js";
import { mergeInventory, ProviderUnreachable, relocatedId, listMachines } from "../state/inventory.js";
import type { Hooks } from "../model/hooks.js";
import { relocate } from "../state/locations.js";
import { hostOf, type TrackedMachine } from "../model/machine.js";
import { PoolRecord } from "../state/record.js";
import { nodeInformer, MachineSet } from "../state/machineSet.js";
import {
  idOfSettings,
  knownSettings,
  type MachineSettings,
  type ProviderConfig,
  type StoredTemplate,
  type ProviderConfigStore,
} from "../state/providerConfigs.js";
import type { PoolSpec } from "../model/spec.js";
import { noteStagedMachines } from "../state/stableTemplate.js";
import { describeProvider, type Template, templateOf } from "../model/template.js";

/** Everything that a host hands to the lifecycle for one operation on one pool. */
export interface PoolRequest {
  /** `repair` starts no rollout and changes no label. `delete` removes every machine. */
  purpose: "update" | "repair" | "delete";
  /** Whether this delete is a destroy, or that of the program's last pool, so that nothing takes over its pods. */
  isLastPool?: boolean;
  /** Whether `spec` and `settings` are the stable template's, and not the ones last applied. */
  buildsStable?: boolean;
  /** The template last applied, whether or not it was rolled out. */
  previous?: StoredTemplate;
  /** What machine names start with. */
  name: string;
  owner: string;
  urn: string;
  spec: PoolSpec;
  settings: MachineSettings;
  vault: ProviderConfigStore;
  hooks: Hooks;
  cluster: Kubeconfig["cluster"];
  openProvider(settings: MachineSettings): Promise<MachineProvider>;
  api: KubeApi;
  clock: Clock;
  signal: AbortSignal;
  log: Log;
  /** Keeps a lease renewed while the user's code blocks this thread, until the returned function is called. */
  keepWhileBlocked?: LeaseKeeper;
  /** Lower-case letters and digits. */
  randomText: (length: number) => string;
}

/** A pool as the cluster and its providers show it. */
export interface Pool extends PoolRequest {
  record: PoolRecord;
  template: Template;
  /** The settings for new machines. */
  current: ProviderConfig;
  /** `current` comes first. */
  sources: ProviderConfig[];
  nodes: Informer<V1Node>;
  roster: MachineSet;
  tokens: JoinTokens;
  /** Hosts of a fixed inventory that were unreachable or unhealthy when last seen. */
  suspectHosts: Set<string>;
  /** Set once evicted pods have lacked room. From then on a machine is drained only when its replacement serves. */
  needsAllRoom?: boolean;
  /** These are read on first use. */
  workloads(): Promise<Workloads>;
  readLocalVolumes(): Promise<LocalVolumes>;
  localVolumes?: LocalVolumes;
}

/** Every operation starts by looking. This writes nothing. With `watch`, the Nodes stay current until the signal. */
export async function loadPool(request: PoolRequest, { watch }: { watch: boolean }): Promise<Pool> {
  const { api, owner } = request;
  const nodes = nodeInformer(api, owner);
  const [record, tokens] = await Promise.all([
    PoolRecord.read(api, owner, request.urn),
    JoinTokens.read(api, owner),
    watch ? nodes.start() : nodes.load(),
  ]);
  const { current, sources } = await openSources(request, record);
  const described = describeProvider(request, current);
  described.catch(() => {});
  const [inventory] = await Promise.all([
    listMachines({ ...request, sources }),
    ...sources.map((source) => learnScope(request, source, source === current ? () => described : undefined)),
  ]);
  if (inventory.failures.has(current)) throw new ProviderUnreachable(inventory.failures.get(current));
  // Settings that can make no machine must not keep a pool from being deleted.
  const traits = request.purpose === "delete" ? await described.catch(() => ({})) : await described;
  const template = templateOf(request.spec, current.settings, traits);
  const workloads = lazily(() => Workloads.read(api, { watch }));
  const roster = new MachineSet(record, nodes);
  const pool: Pool = {
    ...request,
    record,
    template,
    current,
    sources,
    nodes,
    tokens,
    roster,
    suspectHosts: new Set(),
    workloads,
    readLocalVolumes: lazily(() => LocalVolumes.read(api, { watch, workloads, nodes: () => nodes.all() })),
  };
  mergeInventory(pool, inventory);
  noteStagedMachines(pool);
  if (request.purpose !== "delete") await updateHealth(pool, pool.roster.all());
  return pool;
}

/** Brings `pool.localVolumes` up to date for these machines. */
export async function learnLocalVolumes(pool: Pool, members: TrackedMachine[]): Promise<LocalVolumes> {
  const volumes = await pool.readLocalVolumes();
  await volumes.refresh(members.flatMap((member) => hostOf(member) ?? []));
  return (pool.localVolumes = volumes);
}

/** Notes which account a source's credentials reach. */
export async function learnScope(
  scope: { clock: Clock; signal: AbortSignal },
  source: ProviderConfig,
  describe = () => describeProvider(scope, source),
): Promise<void> {
  const { provider } = source;
  try {
    source.scope = provider.scope
      ? await callProvider(scope, READ_TIMEOUT_MS, async (signal) => provider.scope?.(signal))
      : (await describe()).scope;
  } catch (error) {
    source.scopeFailure = error;
  }
}

async function openSources(
  request: PoolRequest,
  record: PoolRecord,
): Promise<{ current: ProviderConfig; sources: ProviderConfig[] }> {
  const known = knownSettings(request.vault, record.data.sealed);
  const id = idOfSettings(known, request.settings) ?? request.randomText(8);
  const used = new Set(Object.values(record.data.machines).map((entry) => entry.source));
  // An interrupted replacement notes machines under ids of its own, so any of our settings may be theirs.
  const isUnclear = !record.exists || [...used].some((other) => !known.has(other));
  const older = [...known].filter(([other]) => other !== id && (used.has(other) || isUnclear));
  for (const other of [...used].filter((other) => !known.has(other))) {
    const location = record.data.locations?.[other];
    const settings = location && relocate(request.settings, location);
    const isCovered = settings && idOfSettings(new Map([[id, request.settings], ...older]), settings);
    if (settings && !isCovered) older.push([relocatedId(other), settings]);
  }
  const current = { id, settings: request.settings, provider: await request.openProvider(request.settings) };
  const open = async ([id, settings]: [string, MachineSettings]): Promise<ProviderConfig> => ({
    id,
    settings,
    provider: await request.openProvider(settings).catch(unusableProvider),
  });
  return { current, sources: [current, ...(await Promise.all(older.map(open)))] };
}

// Older settings that no longer open, such as a module that has moved, matter only if no others reach their machines.
function unusableProvider(error: Error): MachineProvider {
  const fail = () => Promise.reject(error);
  return { beginCreate: fail, list: fail, delete: fail };
}
