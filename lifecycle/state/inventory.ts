import type { MachineInfo } from "../../providers/contract.js";
import { LABEL } from "../model/labels.js";
import { abridged, messageOf } from "../../support/log.js";
import { wasAdmitted } from "../model/nodeState.js";
import { callProvider, READ_TIMEOUT_MS } from "../model/providerCall.js";
import { type TrackedMachine, trackMachine } from "../model/machine.js";
import { describePlacement } from "../plan/placement.js";
import type { Pool } from "../pool/load.js";
import type { MachineRecord } from "./record.js";
import type { ProviderConfig } from "./providerConfigs.js";

type Listing = Map<string, MachineInfo[]>;

export class ProviderUnreachable extends Error {
  constructor(cause: unknown) {
    super(`Cannot list the pool's machines: ${messageOf(cause)}`, { cause });
  }
}

export class WrongScope extends ProviderUnreachable {
  constructor(members: TrackedMachine[], { scope, scopeFailure }: ProviderConfig) {
    const reached = scope ? `reach ${scope}` : `reach an account that cannot be told (${messageOf(scopeFailure)})`;
    super(
      `${abridged(members.map(({ name }) => name))} belong to ${members[0]?.entry.scope}, but the credentials ${reached}. ` +
        `Run again with credentials for that account`,
    );
  }
}

export interface Inventory {
  listings: Map<ProviderConfig, Listing>;
  failures: Map<ProviderConfig, unknown>;
  /** The provider ids of the copies that were taken out of the lists. */
  copies: Set<string>;
}

/** Lists the pool's machines through every set of settings that may still have some. */
export async function listMachines(pool: Pick<Pool, "owner" | "sources" | "clock" | "signal">): Promise<Inventory> {
  const inventory: Inventory = { listings: new Map(), failures: new Map(), copies: new Set() };
  const list = ({ provider }: ProviderConfig) =>
    callProvider(pool, READ_TIMEOUT_MS, (signal) => provider.list(pool.owner, signal));
  // The present settings go last, or a machine that appeared between two lists would seem out of their reach.
  const older = await Promise.allSettled(pool.sources.slice(1).map(list));
  const results = [...(await Promise.allSettled(pool.sources.slice(0, 1).map(list))), ...older];
  pool.signal.throwIfAborted();
  pool.sources.forEach((source, index) => {
    const result = results[index];
    if (result?.status !== "fulfilled") return inventory.failures.set(source, result?.reason);
    // A paged list can name a machine twice.
    const once = new Map(
      result.value.map((machine) => [`${machine.owner} ${machine.name} ${machine.providerId}`, machine]),
    );
    const owned = [...once.values()].filter((machine) => machine.owner === pool.owner);
    inventory.listings.set(
      source,
      Map.groupBy(owned, (machine) => machine.name),
    );
  });
  return inventory;
}

/** Makes a member of everything that the record, a provider or a Node knows of. */
export function mergeInventory(pool: Pool, inventory: Inventory): void {
  const { roster, record, current, nodes, owner } = pool;
  const now = pool.clock.now();
  const add = (name: string, entry: MachineRecord) =>
    roster.add(trackMachine(name, entry, pool.sources.find(({ id }) => id === entry.source) ?? current));
  for (const [name, entry] of Object.entries(record.data.machines)) add(name, entry);

  setCopiesAside(pool, inventory);
  const strays: TrackedMachine[] = [];
  for (const [source, listing] of inventory.listings) {
    for (const [name, [info]] of listing) {
      if (!info || roster.get(name)) continue;
      const requestedAt = Date.parse(info.createdAt ?? "") || now;
      const { revision, placement } = info;
      strays.push(add(name, { phase: "starting", revision, source: source.id, requestedAt, placement }));
    }
  }
  for (const node of nodes.all()) {
    const { [LABEL.pool]: label, [LABEL.machine]: name } = node.metadata?.labels ?? {};
    if (label !== owner || !name || roster.get(name)) continue;
    const { scope } = pool.vault;
    add(name, { phase: "serving", revision: pool.template.revision, source: current.id, requestedAt: 0, scope });
  }
  applyInventory(pool, inventory, roster.all());
  for (const member of roster.all().filter(wasOnlyNamed)) roster.remove(member);

  for (const member of strays) {
    // An inventory also lists the hosts that it cannot reach, whoever they belong to.
    if (!member.node && member.info?.state === "unknown" && pool.template.traits.names) {
      roster.remove(member);
      pool.suspectHosts.add(member.name);
    } else if (member.node && wasAdmitted(member.node)) member.entry.phase = "serving";
  }
}

// The attempt is stored before a create is sent. To resume such a machine would make it outside this run's limits.
function wasOnlyNamed({ entry, node }: TrackedMachine): boolean {
  return entry.phase === "starting" && !entry.attempt && !entry.listed && !node;
}

/** Notes which of the members each source lists. It throws rather than take an unreachable provider's for gone. */
export function applyInventory(pool: Pool, inventory: Inventory, members: TrackedMachine[]): void {
  const { current, template, roster } = pool;
  const { listings, failures } = inventory;
  if (failures.has(current)) throw new ProviderUnreachable(failures.get(current));
  setCopiesAside(pool, inventory);
  const outOfScope = members.filter((member) => isOutOfScope(member, inventory));
  const [first] = outOfScope;
  if (first)
    throw failures.has(first.source)
      ? new ProviderUnreachable(failures.get(first.source))
      : new WrongScope(outOfScope, first.source);
  for (const member of members) {
    const lists = (source: ProviderConfig) => listings.get(source)?.has(member.name);
    // New credentials take a machine over, but one of an older template stays with the settings that made it.
    const preferred = member.entry.revision === template.revision ? [current, member.source] : [member.source, current];
    const candidates = [...preferred, ...listings.keys()].filter(lists);
    // Settings that cannot reach what they list may point at something else, such as a host's mistyped new address.
    const reaches = (source: ProviderConfig) => listings.get(source)?.get(member.name)?.[0]?.state !== "unknown";
    const source = candidates.find(reaches) ?? candidates[0];
    const suspects = source
      ? []
      : isOfUnknownSource(pool, member)
        ? pool.sources.filter(({ id }) => id === relocatedId(member.entry.source))
        : [member.source];
    const failed = suspects.find((suspect) => failures.has(suspect));
    if (failed) throw new ProviderUnreachable(failures.get(failed));
    member.listed = source !== undefined;
    if (!source) continue;
    const [info, ...duplicates] = listings.get(source)?.get(member.name) ?? [];
    // One that the present settings made has not moved, although their list may lag behind that of older ones.
    const moved = !lists(current) && member.entry.source !== current.id;
    Object.assign(member, { source, info, duplicates, moved } satisfies Partial<TrackedMachine>);
    Object.assign(member.entry, {
      listed: true,
      scope: source.scope ?? member.entry.scope,
    } satisfies Partial<MachineRecord>);
    if (duplicates.length === 0) member.entry.providerId = info?.providerId;
    roster.findNode(member);
  }
}

/** Whether the lists leave the machine out, and none of them is known to be of its account. */
function isOutOfScope({ name, entry }: TrackedMachine, { listings }: Inventory): boolean {
  if (entry.scope === undefined) return false;
  return ![...listings].some(([{ scope, scopeFailure }, listing]) => {
    if (listing.has(name)) return true;
    if (scope !== undefined) return scope === entry.scope;
    return scopeFailure === undefined || listing.size > 0 || entry.phase === "deleting";
  });
}

/** Takes other people's copies of the pool's machines out of the lists, and notes them so that they stay out. */
function setCopiesAside({ record: { data }, roster }: Pool, { listings, failures, copies: found }: Inventory): void {
  const known = new Set(data.copies);
  for (const listing of listings.values()) {
    for (const [name, machines] of listing) {
      const member = machines.length > 1 ? roster.get(name) : undefined;
      const isCopy = (machine: MachineInfo) =>
        known.has(machine.providerId ?? "") || (!!member && isCopyOf(member, machine, machines));
      const [copies, ours] = [machines.filter(isCopy), machines.filter((machine) => !isCopy(machine))];
      for (const { providerId = "", state } of copies) if (state !== "deleting") found.add(providerId);
      if (ours.length > 0) listing.set(name, ours);
      else listing.delete(name);
    }
  }
  const copies = [...new Set([...found, ...(failures.size > 0 ? known : [])])];
  data.copies = copies.length > 0 ? copies : undefined;
}

// A fallback to another zone can leave a second machine of ours, but only one that is older than the one that joined.
function isCopyOf({ entry, node }: TrackedMachine, machine: MachineInfo, namesakes: MachineInfo[]): boolean {
  const original = namesakes.find(
    ({ providerId }) => providerId && providerId === (entry.providerId ?? node?.spec?.providerID),
  );
  if (!original || original === machine || !machine.providerId || entry.phase === "starting") return false;
  const later = Date.parse(machine.createdAt ?? "") - Date.parse(original.createdAt ?? "");
  return later > 0 || (!(later < 0) && describePlacement(machine.placement) === describePlacement(original.placement));
}

/** The id of the settings that stand in for ones that only an interrupted run had. */
export const relocatedId = (source: string): string => `${source}-relocated`;

/** Lists again, for the members that no step is working on. */
export async function relist(pool: Pool): Promise<void> {
  const idle = pool.roster.all().filter((member) => !member.busy);
  const inventory = await listMachines(pool);
  const stillIdle = idle.filter((member) => !member.busy && pool.roster.get(member.name) === member);
  applyInventory(pool, inventory, stillIdle);
}

/** Asks whether a busy member's machine is listed by now. */
export async function lookFor(pool: Pool, member: TrackedMachine): Promise<void> {
  const sources = isOfUnknownSource(pool, member) ? pool.sources : [member.source];
  const { listings, failures } = await listMachines({ ...pool, sources });
  if (failures.has(member.source)) throw new ProviderUnreachable(failures.get(member.source));
  const failed = sources.find((source) => source.id === relocatedId(member.entry.source) && failures.has(source));
  if (failed) throw new ProviderUnreachable(failures.get(failed));
  const source = sources.find((candidate) => listings.get(candidate)?.has(member.name));
  const [info, ...duplicates] = (source && listings.get(source)?.get(member.name)) ?? [];
  if (info) Object.assign(member, { source, info, duplicates, listed: true } satisfies Partial<TrackedMachine>);
}

/** Each resource has its own ids for settings, so after a hand-over only a list can tell which ones made a machine. */
export function isOfUnknownSource({ sources }: Pick<Pool, "sources">, { entry }: TrackedMachine): boolean {
  return !sources.some(({ id }) => id === entry.source);
}
