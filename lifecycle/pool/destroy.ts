import type { MachineInfo } from "../../providers/contract.js";
import { limiter } from "../../support/limiter.js";
import { abridged, messageOf } from "../../support/log.js";
import { callProvider, WRITE_TIMEOUT_MS } from "../model/providerCall.js";
import { ProviderUnreachable, listMachines } from "../state/inventory.js";
import { execute } from "./execute.js";
import { learnScope, type PoolRequest } from "./load.js";
import { describeCopies, verify } from "./prepare.js";
import { LeaseLost } from "../state/record.js";
import { withRun } from "./run.js";
import type { ProviderConfig } from "../state/providerConfigs.js";
import type { MachineStatus } from "../state/status.js";

const MOST_DELETES_AT_ONCE = 100;

/** Drains and deletes every machine, as long as `holder` still holds the pool. */
export function deletePool(request: PoolRequest, holder: string): Promise<void> {
  return withRun(request, async (run) => {
    const { data } = run.record;
    if (data.holder !== undefined && data.holder !== holder) throw new LeaseLost();
    await verify(run);
    const failure = await execute(run);
    if (failure) throw failure;
    if (data.copies)
      throw new Error(`The pool's own machines are deleted. ${describeCopies(data.copies)} Then run again.`);
    await run.record.remove(run.api);
  });
}

/** For a cluster that no longer exists: deletes whatever the stored settings list, with no drain. */
export async function deleteUndrained(
  request: Pick<PoolRequest, "owner" | "vault" | "clock" | "signal" | "log" | "openProvider">,
  stored: MachineStatus[],
): Promise<void> {
  const { owner, vault, log } = request;
  const sources = await Promise.all(
    Object.entries(vault.settings).map(async ([id, settings]): Promise<ProviderConfig> => {
      return { id, settings, provider: await request.openProvider(settings) };
    }),
  );
  const current = sources.find(({ id }) => id === vault.current);
  if (current && vault.scope) await requireScope(request, current, vault.scope);

  const limit = limiter(MOST_DELETES_AT_ONCE);
  const remove = ({ provider }: ProviderConfig, machines: MachineInfo[]) =>
    Promise.all(
      machines.map((machine) =>
        limit(() => callProvider(request, WRITE_TIMEOUT_MS, (signal) => provider.delete(machine, signal))),
      ),
    );
  const unlisted = new Map(stored.map((machine) => [machine.name, machine]));
  const copies: string[] = [];
  for (const source of sources) {
    const { listings, failures } = await listMachines({ ...request, sources: [source] });
    if (failures.size > 0) throw new ProviderUnreachable(failures.get(source));
    const machines = [...(listings.get(source) ?? [])].flatMap(([name, namesakes]) => {
      const original = namesakes.find(({ providerId }) => providerId && providerId === unlisted.get(name)?.providerId);
      unlisted.delete(name);
      if (original)
        copies.push(...namesakes.flatMap((other) => (other === original ? [] : (other.providerId ?? name))));
      return namesakes;
    });
    if (copies.length > 0) throw new Error(`Nothing more was deleted. ${describeCopies(copies)} Then run again.`);
    if (machines.length > 0) log.warn(`Deleting ${abridged(machines.map(({ name }) => name))} with no drain.`);
    await remove(source, machines);
  }
  if (!current || unlisted.size === 0) return;
  // An absent machine's delete is a success, so this costs nothing unless the list was wrong.
  log.warn(
    `The provider does not list ${abridged([...unlisted.keys()])}. Check that its credentials are for the right account.`,
  );
  if ((await current.provider.describe?.(request.signal).catch(() => undefined))?.names) return;
  await remove(
    current,
    [...unlisted.values()].map(({ name, revision, providerId }) => ({
      name,
      owner,
      revision,
      providerId,
      state: "unknown",
    })),
  );
}

async function requireScope(
  request: Pick<PoolRequest, "clock" | "signal">,
  source: ProviderConfig,
  stored: string,
): Promise<void> {
  await learnScope(request, source);
  if (source.scope === stored || (source.scope === undefined && source.scopeFailure === undefined)) return;
  const reached = source.scope ?? `an account that cannot be told (${messageOf(source.scopeFailure)})`;
  throw new Error(
    `The pool's machines belong to ${stored}, but the credentials reach ${reached}. No machine was deleted.`,
  );
}
