import { limiter } from "../limiter.js";
import { abridged } from "../log.js";
import { callProvider, WRITE_TIMEOUT_MS } from "../machine/providerCall.js";
import { isOfUnknownSource, ProviderUnreachable, takeCensus } from "./census.js";
import { closingApi, execute, wasOvertaken } from "./execute.js";
import type { PoolRequest } from "./pool.js";
import { verify } from "./prepare.js";
import { PoolRecord, type RecordData } from "./record.js";
import { type Run, withRun } from "./run.js";
import type { Vault } from "./sources.js";
import { type MachineStatus, statusOf } from "./status.js";

/** What the stack's state keeps of a run. */
export interface Applied {
  machines: MachineStatus[];
  revision: string;
  vault: Vault;
  /** Matches the pool's record for as long as this is the latest state. */
  applied: string;
}

/**
 * Brings a pool to its spec for the resource with this id. With a `failure`, the result must still be stored; an error
 * that is thrown leaves the state as it was.
 */
export function applyPool(request: PoolRequest, id: string, isCreate: boolean): Promise<Applied & { failure?: Error }> {
  return withRun(request, async (run) => {
    const { data } = run.record;
    // A replacement takes the pool over only by succeeding. Until then the old resource must be able to delete it.
    const takesOver = isCreate && data.holder !== undefined;
    await verify(run);
    if (!isCreate) data.holder = id;
    let failure = await execute(run);
    if (failure && takesOver) throw failure;
    if (failure && isCreate && run.roster.all().length === 0 && !wasOvertaken(run)) {
      await run.record.remove(closingApi(run)).catch(() => {});
      throw failure;
    }

    const applied = run.randomText(10);
    Object.assign(data, { holder: id, applied, unfinished: failure && "update" } satisfies Partial<RecordData>);
    try {
      if (!wasOvertaken(run)) await run.record.save(closingApi(run));
    } catch (error) {
      if (takesOver) throw error;
      failure ??= error as Error;
    }
    return { machines: statusOf(run), revision: run.template.revision, vault: vaultAfter(run), applied, failure };
  });
}

function vaultAfter({ vault, current, sources, roster }: Run): Vault {
  const used = new Set([current.id, ...roster.all().flatMap(({ entry, source }) => [entry.source, source.id])]);
  const isUnclear = roster.all().some((member) => !member.listed && isOfUnknownSource({ sources }, member));
  const settings = sources
    .filter(({ id }) => used.has(id) || isUnclear)
    .map(({ id, settings }) => [id, settings] as const);
  return { key: vault.key, current: current.id, settings: Object.fromEntries(settings) };
}

/** Why a supervisor must leave the pool alone, given the `applied` of the state that it read. */
export function whyNotRepairable(record: PoolRecord, applied: string): string | undefined {
  if (!record.exists || record.data.unfinished === "delete") return "the pool is being deleted, or has been";
  return record.data.applied === applied ? undefined : "the stack's state is not that of the pool's latest update";
}

/** Repairs a pool and starts no rollout. Resolves to nothing if the pool has changed hands meanwhile. */
export function repairPool(request: PoolRequest, applied: string): Promise<MachineStatus[] | undefined> {
  return withRun(request, async (run) => {
    if (whyNotRepairable(run.record, applied)) return undefined;
    await verify(run);
    const failure = await execute(run);
    if (failure) throw failure;
    await run.record.save(run.api);
    return statusOf(run);
  });
}

/** Drains and deletes every machine, unless another resource has taken the pool over. */
export async function deletePool(request: PoolRequest, id: string): Promise<void> {
  const isHandedOver = ({ data: { holder } }: PoolRecord) => holder !== undefined && holder !== id;
  if (isHandedOver(await PoolRecord.read(request.api, request.owner, request.urn))) {
    const remedy = "If no such resource is in the stack, run pulumi up and then destroy again.";
    return request.log.info(`The pool's machines stay, since a newer resource holds them. ${remedy}`);
  }
  return withRun(request, async (run) => {
    if (isHandedOver(run.record)) return;
    await verify(run);
    const failure = await execute(run);
    if (failure) throw failure;
    await run.record.remove(run.api);
  });
}

/** For a cluster that no longer exists: deletes whatever the stored settings list, with no drain. */
export async function deleteUndrained(
  request: Pick<PoolRequest, "owner" | "vault" | "clock" | "signal" | "log" | "openProvider">,
): Promise<void> {
  const sources = await Promise.all(
    Object.entries(request.vault.settings).map(async ([id, settings]) => {
      return { id, settings, provider: await request.openProvider(settings) };
    }),
  );
  const limit = limiter(100);
  for (const source of sources) {
    const { listings, failures } = await takeCensus({ ...request, sources: [source] });
    if (failures.size > 0) throw new ProviderUnreachable(failures.get(source));
    const machines = [...(listings.get(source)?.values() ?? [])].flat();
    if (machines.length > 0) request.log.warn(`Deleting ${abridged(machines.map(({ name }) => name))} with no drain.`);
    await Promise.all(
      machines.map((machine) =>
        limit(() => callProvider(request, WRITE_TIMEOUT_MS, (signal) => source.provider.delete(machine, signal))),
      ),
    );
  }
}
