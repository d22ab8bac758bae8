// Lists a pool's machines at its providers, and matches the lists with the record and the Nodes.
import { createdAt } from "../../kube/kinds.js";
import { isReporting } from "../../kube/nodes.js";
import type { MachineInfo } from "../../providers/contract.js";
import { canonical } from "../../support/identifiers.js";
import { abridged, messageOf } from "../../support/log.js";
import type { PoolServices } from "../model/config.js";
import { LABEL } from "../model/labels.js";
import { type MachineRecord, type Observation, setPhase, type TrackedMachine, trackMachine } from "../model/machine.js";
import { wasAdmitted } from "../model/nodeState.js";
import { callProvider, READ_TIMEOUT_MS, WRITE_TIMEOUT_MS } from "../model/providerCall.js";
import type { ProviderConfig } from "../model/providerConfig.js";
import { describePlacement } from "../model/template.js";
import { relocate, relocatedId } from "./locations.js";
import type { Pool, PoolState } from "./poolState.js";

type Listing = Map<string, MachineInfo[]>;

export interface Inventory {
  listings: Map<ProviderConfig, Listing>;
  failures: Map<ProviderConfig, unknown>;
  /** The provider ids of the copies that were taken out of the lists. */
  copies: Set<string>;
}

export class ProviderUnreachable extends Error {
  constructor(cause: unknown) {
    super(`Cannot list the pool's machines: ${messageOf(cause)}`, { cause });
  }
}

export class WrongScope extends ProviderUnreachable {
  constructor(machines: TrackedMachine[], { scope, scopeFailure }: ProviderConfig) {
    const reached = scope ?? `an unknown account (${messageOf(scopeFailure)})`;
    super(
      `${abridged(machines.map(({ name }) => name))} belong to ${machines[0]?.stored.scope}, but the credentials are for ` +
        `${reached}. Run again with credentials for that account`,
    );
  }
}

/** Lists an owner's machines through each set of settings, of which the first is the present one. */
export async function listMachines(
  services: Pick<PoolServices, "clock" | "signal">,
  owner: string,
  providers: ProviderConfig[],
): Promise<Inventory> {
  const inventory: Inventory = { listings: new Map(), failures: new Map(), copies: new Set() };
  const list = ({ provider }: ProviderConfig) =>
    callProvider(services, READ_TIMEOUT_MS, (signal) => provider.list(owner, signal));
  // The present settings go last, or a machine that appeared between two lists would seem out of their reach.
  const older = await Promise.allSettled(providers.slice(1).map(list));
  const results = [...(await Promise.allSettled(providers.slice(0, 1).map(list))), ...older];
  services.signal.throwIfAborted();
  providers.forEach((via, index) => {
    const result = results[index];
    if (result?.status !== "fulfilled") return inventory.failures.set(via, result?.reason);
    // A paged list can name a machine twice.
    const once = new Map(result.value.map((info) => [`${info.owner} ${info.name} ${info.providerId}`, info]));
    const owned = [...once.values()].filter((info) => info.owner === owner);
    inventory.listings.set(
      via,
      Map.groupBy(owned, ({ name }) => name),
    );
  });
  return inventory;
}

/** Tracks every machine that the record, a provider or a Node knows of. */
export function mergeInventory({ config, services, state }: Pool, inventory: Inventory): void {
  const { machines, record, current, nodes, template } = state;
  const add = (name: string, stored: MachineRecord) => machines.add(trackMachine(name, stored, makerOf(state, stored)));
  for (const [name, stored] of Object.entries(record.data.machines)) add(name, stored);

  setCopiesAside(state, inventory);
  const unrecorded: TrackedMachine[] = [];
  for (const [via, listing] of inventory.listings) {
    for (const [name, [info]] of listing) {
      if (!info || machines.get(name)) continue;
      const requestedAt = Date.parse(info.createdAt ?? "") || services.clock.now();
      const { revision, placement } = info;
      unrecorded.push(add(name, { phase: "starting", revision, source: via.id, requestedAt, placement }));
    }
  }
  for (const node of nodes.all()) {
    const { [LABEL.pool]: label, [LABEL.machine]: name } = node.metadata?.labels ?? {};
    if (label !== config.owner || !name || machines.get(name)) continue;
    const { scope } = config.providerStore;
    add(name, { phase: "serving", revision: template.revision, source: current.id, requestedAt: 0, scope });
  }
  applyInventory(state, inventory, machines.all());
  for (const machine of machines.all().filter(wasOnlyNamed)) machines.remove(machine);

  for (const machine of unrecorded) {
    const { node, info } = machine.observed;
    machine.activity.wasUnrecorded = true;
    // A provider of fixed hosts also lists those that it cannot reach, whoever they belong to.
    if (!node && info?.state === "unknown" && template.traits.names) {
      machines.remove(machine);
      state.suspectHosts.add(machine.name);
    } else if (node && wasAdmitted(node)) setPhase(machine, "serving");
  }
}

/** The settings that made a machine, or else those that point at the same place. */
function makerOf({ current, providers, record }: PoolState, { source }: MachineRecord): ProviderConfig {
  const maker = providers.find(({ id }) => id === source);
  const location = maker ? undefined : record.data.locations?.[source];
  const relocated = location && relocate(current.settings, location);
  return (
    maker ?? providers.find(({ settings }) => relocated && canonical(settings) === canonical(relocated)) ?? current
  );
}

// The attempt is stored before a create is sent. To resume such a machine would make it outside this run's limits.
function wasOnlyNamed({ stored, observed }: TrackedMachine): boolean {
  return stored.phase === "starting" && !stored.attempt && !stored.listed && !observed.node;
}

/** Notes which settings list each machine. It throws rather than take an unreachable provider's machines for gone. */
export function applyInventory(state: PoolState, inventory: Inventory, machines: TrackedMachine[]): void {
  const { current } = state;
  const { listings } = inventory;
  requireAnswered(inventory, [current]);
  setCopiesAside(state, inventory);
  const outOfScope = machines.filter((machine) => isOutOfScope(machine, inventory));
  if (outOfScope[0]) {
    requireAnswered(inventory, [outOfScope[0].observed.via]);
    throw new WrongScope(outOfScope, outOfScope[0].observed.via);
  }
  for (const machine of machines) {
    const { name, stored, observed } = machine;
    const via = chooseProvider(state, inventory, machine);
    if (!via)
      requireAnswered(inventory, isOfUnknownSource(state, machine) ? standInsFor(state, machine) : [observed.via]);
    // A list that lags must not be remembered until the kubelet falls silent for a moment, hours later.
    observed.listed = via !== undefined || (observed.listed && !observed.mayBeCopy && isReporting(observed.node));
    // A delete must not be aimed at what has turned out to be a copy.
    if (!via && observed.mayBeCopy) Object.assign(observed, { info: undefined, mayBeCopy: false });
    if (!via) continue;
    const [info, ...duplicates] = listings.get(via)?.get(name) ?? [];
    // One that the present settings made has not moved, although their list may lag behind that of older ones.
    const moved = !listings.get(current)?.has(name) && stored.source !== current.id;
    Object.assign(observed, { via, info, duplicates, moved } satisfies Partial<Observation>);
    Object.assign(stored, { listed: true, scope: via.scope ?? stored.scope } satisfies Partial<MachineRecord>);
    if (info?.adopted) stored.adopted = true;
    observed.mayBeCopy = !!info && duplicates.length === 0 && isSuccessorOf(machine, info);
    if (duplicates.length === 0 && !observed.mayBeCopy) stored.providerId = info?.providerId;
    state.machines.findNode(machine);
  }
}

function chooseProvider(
  { current, template }: PoolState,
  { listings }: Inventory,
  { name, stored, observed }: TrackedMachine,
): ProviderConfig | undefined {
  // New credentials take a machine over, but one of an older template stays with the settings that made it.
  const preferred = stored.revision === template.revision ? [current, observed.via] : [observed.via, current];
  const candidates = [...preferred, ...listings.keys()].filter((via) => listings.get(via)?.has(name));
  // Settings that cannot reach what they list may point at something else, such as a host's mistyped new address.
  return candidates.find((via) => listings.get(via)?.get(name)?.[0]?.state !== "unknown") ?? candidates[0];
}

function requireAnswered({ failures }: Inventory, providers: ProviderConfig[]): void {
  const failed = providers.find((via) => failures.has(via));
  if (failed) throw new ProviderUnreachable(failures.get(failed));
}

function standInsFor({ providers }: PoolState, { stored }: TrackedMachine): ProviderConfig[] {
  return providers.filter(({ id }) => id === relocatedId(stored.source));
}

/** Whether the lists leave the machine out, and none of them is known to be of its account. */
function isOutOfScope({ name, stored }: TrackedMachine, { listings }: Inventory): boolean {
  if (stored.scope === undefined) return false;
  return ![...listings].some(([{ scope, scopeFailure, isScopeOfCredentials }, listing]) => {
    if (listing.has(name) || (isScopeOfCredentials && listing.size > 0)) return true;
    if (scope !== undefined) return scope === stored.scope;
    return scopeFailure === undefined || listing.size > 0 || stored.phase === "deleting";
  });
}

/** Takes other people's copies of the pool's machines out of the lists, and notes them so that they stay out. */
function setCopiesAside({ record: { data }, machines }: PoolState, { listings, failures, copies }: Inventory): void {
  const known = new Set(data.copies);
  for (const listing of listings.values()) {
    for (const [name, namesakes] of listing) {
      const machine = machines.get(name);
      const isCopy = (info: MachineInfo) =>
        known.has(info.providerId ?? "") || (!!machine && isCopyOf(machine, info, namesakes));
      for (const { providerId = "", state } of namesakes.filter(isCopy))
        if (state !== "deleting") copies.add(providerId);
      const ours = namesakes.filter((info) => !isCopy(info));
      if (ours.length > 0) listing.set(name, ours);
      else listing.delete(name);
    }
  }
  const all = [...new Set([...copies, ...(failures.size > 0 ? known : [])])];
  data.copies = all.length > 0 ? all : undefined;
}

// A fallback to another zone can leave a second machine of ours, but only one that is older than the one that joined.
function isCopyOf(machine: TrackedMachine, info: MachineInfo, namesakes: MachineInfo[]): boolean {
  const { stored, observed } = machine;
  const ownId = stored.providerId ?? observed.node?.spec?.providerID;
  if (!info.providerId || info.providerId === ownId || stored.phase === "starting") return false;
  const original = namesakes.find(({ providerId }) => providerId && providerId === ownId);
  // Someone may clone a machine to look into it, and then delete the original.
  if (!original) return isSuccessorOf(machine, info) && !isReporting(observed.node);
  const later = Date.parse(info.createdAt ?? "") - Date.parse(original.createdAt ?? "");
  return later > 0 || (!(later < 0) && describePlacement(info.placement) === describePlacement(original.placement));
}

/** Whether it is another machine than the one that joined, and a later one. A provider's restart may make it anew. */
function isSuccessorOf({ stored, observed: { node } }: TrackedMachine, info: MachineInfo): boolean {
  if (!stored.providerId || stored.phase === "starting") return false;
  if (!info.providerId || info.providerId === stored.providerId) return false;
  const restartEnd = (stored.restartedAt ?? -Infinity) + WRITE_TIMEOUT_MS;
  return Date.parse(info.createdAt ?? "") > Math.max(restartEnd, node ? createdAt(node) : stored.requestedAt);
}

/** Lists again, for the machines that no step is working on. */
export async function relist({ config, services, state }: Pool): Promise<void> {
  const isIdle = (machine: TrackedMachine) => !machine.activity.action && state.machines.get(machine.name) === machine;
  const idle = state.machines.all().filter(isIdle);
  const inventory = await listMachines(services, config.owner, state.providers);
  applyInventory(state, inventory, idle.filter(isIdle));
}

/** Asks whether a busy machine is listed by now. */
export async function lookFor({ config, services, state }: Pool, machine: TrackedMachine): Promise<void> {
  const { name, observed } = machine;
  const providers = isOfUnknownSource(state, machine) ? state.providers : [observed.via];
  const inventory = await listMachines(services, config.owner, providers);
  requireAnswered(inventory, [observed.via, ...standInsFor(state, machine)]);
  // The lists are in doubt just now, so no copy is forgotten.
  for (const id of state.record.data.copies ?? []) inventory.copies.add(id);
  setCopiesAside(state, inventory);
  const via = providers.find((candidate) => inventory.listings.get(candidate)?.has(name));
  const [info, ...duplicates] = (via && inventory.listings.get(via)?.get(name)) ?? [];
  if (!info) return;
  // It was outdated for its other settings while no list had it, and nothing has shown that the present ones reach it.
  if (machine.stored.phase === "starting" && !observed.listed) observed.moved = via !== state.current;
  Object.assign(observed, { via, info, duplicates, listed: true } satisfies Partial<Observation>);
}

/** Each resource has its own ids for settings, so after a hand-over only a list can tell which ones made a machine. */
export function isOfUnknownSource({ providers }: PoolState, { stored }: TrackedMachine): boolean {
  return !providers.some(({ id }) => id === stored.source);
}
