import type { V1Node } from "@kubernetes/client-node";
import type { MachineProvider } from "../../providers/contract.js";
import type { Clock } from "../clock.js";
import { updateHealth } from "../health/check.js";
import { JoinTokens } from "../join/token.js";
import type { KubeApi } from "../kube/api.js";
import type { Informer } from "../kube/informer.js";
import type { Kubeconfig } from "../kube/kubeconfig.js";
import type { Log } from "../log.js";
import { enrol, takeCensus } from "./census.js";
import type { Hooks } from "./hooks.js";
import { PoolRecord } from "./record.js";
import { nodeInformer, Roster } from "./roster.js";
import { idOfSettings, knownSettings, type MachineSettings, type Source, type Vault } from "./sources.js";
import type { PoolSpec } from "./spec.js";
import { describeProvider, type Template, templateOf } from "./template.js";

/** Everything that a host hands to the lifecycle for one operation on one pool. */
export interface PoolRequest {
  /** `repair` starts no rollout and changes no label. `delete` removes every machine. */
  purpose: "update" | "repair" | "delete";
  /** What machine names start with. */
  name: string;
  owner: string;
  urn: string;
  spec: PoolSpec;
  settings: MachineSettings;
  vault: Vault;
  hooks: Hooks;
  cluster: Kubeconfig["cluster"];
  openProvider(settings: MachineSettings): Promise<MachineProvider>;
  api: KubeApi;
  clock: Clock;
  signal: AbortSignal;
  log: Log;
  /** Lower-case letters and digits. */
  randomText: (length: number) => string;
}

/** A pool as the cluster and its providers show it. */
export interface Pool extends PoolRequest {
  record: PoolRecord;
  template: Template;
  /** The settings for new machines. */
  current: Source;
  /** `current` comes first. */
  sources: Source[];
  nodes: Informer<V1Node>;
  roster: Roster;
  tokens: JoinTokens;
  /** Hosts of a fixed inventory that were unreachable or sick when last seen. */
  doubtfulNames: Set<string>;
}

/** Every operation starts by looking. This writes nothing. With `watch`, the Nodes stay current until the signal. */
export async function lookAtPool(request: PoolRequest, { watch }: { watch: boolean }): Promise<Pool> {
  const { api, owner } = request;
  const nodes = nodeInformer(api, owner);
  const [record, tokens] = await Promise.all([
    PoolRecord.read(api, owner, request.urn),
    JoinTokens.read(api, owner),
    watch ? nodes.start() : nodes.load(),
  ]);
  const { current, sources } = await openSources(request, record);
  const [traits, census] = await Promise.all([
    // Settings that can make no machine must not keep a pool from being deleted.
    describeProvider(request, current).catch((error: unknown) => {
      if (request.purpose !== "delete") throw error;
      return {};
    }),
    takeCensus({ ...request, sources }),
  ]);
  const template = templateOf(request.spec, current.settings, traits);
  const roster = new Roster(record, nodes);
  const pool: Pool = {
    ...request,
    record,
    template,
    current,
    sources,
    nodes,
    tokens,
    roster,
    doubtfulNames: new Set(),
  };
  enrol(pool, census);
  if (request.purpose !== "delete") await updateHealth(pool, pool.roster.all());
  return pool;
}

async function openSources(request: PoolRequest, record: PoolRecord): Promise<{ current: Source; sources: Source[] }> {
  const known = knownSettings(request.vault, record.data.sealed);
  const id = idOfSettings(known, request.settings) ?? request.randomText(8);
  const used = new Set(Object.values(record.data.machines).map((entry) => entry.source));
  // An interrupted replacement notes machines under ids of its own, so any of our settings may be theirs.
  const isUnclear = !record.exists || [...used].some((other) => !known.has(other));
  const older = [...known].filter(([other]) => other !== id && (used.has(other) || isUnclear));
  const current = { id, settings: request.settings, provider: await request.openProvider(request.settings) };
  const open = async ([id, settings]: [string, MachineSettings]): Promise<Source> => ({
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
