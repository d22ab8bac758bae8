import type { MachineInfo } from "../../providers/contract.js";
import { limiter } from "../../support/concurrency.js";
import { abridged, messageOf } from "../../support/log.js";
import type { PoolRequest, PoolServices } from "../model/config.js";
import { callProvider, WRITE_TIMEOUT_MS } from "../model/providerCall.js";
import { learnScope, type ProviderConfig } from "../model/providerConfig.js";
import { listMachines, ProviderUnreachable } from "../state/inventory.js";
import { LeaseLost } from "../state/record.js";
import { execute, withRun } from "./run.js";
import type { Applied } from "./up.js";
import { describeCopies, validate } from "./validate.js";

const MOST_DELETES_AT_ONCE = 100;

/** Drains and deletes every machine, as long as `holder` still holds the pool. */
export function deletePool({ config, services }: PoolRequest, holder: string): Promise<void> {
  // The pool may be why a check fails, and its checks can no longer be changed once it has left the program.
  const spec = { ...config.spec, rollout: { ...config.spec.rollout, checks: undefined, soak: 0 } };
  return withRun({ config: { ...config, spec }, services }, async (run) => {
    const { record } = run.state;
    const { data } = record;
    if (data.holder !== undefined && data.holder !== holder) throw new LeaseLost();
    await validate(run);
    const failure = await execute(run);
    if (failure) throw failure;
    if (data.copies)
      throw new Error(`The pool's own machines are deleted. ${describeCopies(data.copies)} Then run again.`);
    await run.state.control.remove(run.services.api);
    await record.remove(run.services.api);
  });
}

/** For a cluster that no longer exists: deletes whatever the stored settings list, with no drain. */
export async function deleteUndrained(
  services: Pick<PoolServices, "clock" | "signal" | "log" | "openProvider">,
  { owner, vault: store, machines: stored }: Applied & { owner: string },
): Promise<void> {
  const { log } = services;
  const providers = await Promise.all(
    Object.entries(store.settings).map(async ([id, settings]): Promise<ProviderConfig> => {
      return { id, settings, provider: await services.openProvider(settings) };
    }),
  );
  const current = providers.find(({ id }) => id === store.current);
  if (current && store.scope) await requireScope(services, current, owner, store.scope);

  const limit = limiter(MOST_DELETES_AT_ONCE);
  const remove = ({ provider }: ProviderConfig, machines: MachineInfo[]) =>
    Promise.all(
      machines.map((machine) =>
        limit(() =>
          callProvider(services, WRITE_TIMEOUT_MS, async (signal) =>
            machine.adopted ? provider.releaseHost?.(machine, signal) : provider.delete(machine, signal),
          ),
        ),
      ),
    );
  const unlisted = new Map(stored.map((machine) => [machine.name, machine]));
  const copies: string[] = [];
  for (const via of providers) {
    const { listings, failures } = await listMachines(services, owner, [via]);
    if (failures.size > 0) throw new ProviderUnreachable(failures.get(via));
    const machines = [...(listings.get(via) ?? [])].flatMap(([name, namesakes]) => {
      const original = namesakes.find(({ providerId }) => providerId && providerId === unlisted.get(name)?.providerId);
      unlisted.delete(name);
      if (original)
        copies.push(...namesakes.flatMap((other) => (other === original ? [] : (other.providerId ?? name))));
      return namesakes;
    });
    if (copies.length > 0) throw new Error(`Nothing more was deleted. ${describeCopies(copies)} Then run again.`);
    const deleted = machines.filter(({ adopted }) => !adopted);
    if (deleted.length > 0) log.warn(`Deleting ${abridged(deleted.map(({ name }) => name))} with no drain.`);
    await remove(via, machines);
  }
  if (!current || unlisted.size === 0) return;
  // An absent machine's delete is a success, so this costs nothing unless the list was wrong.
  log.warn(
    `The provider does not list ${abridged([...unlisted.keys()])}. Check that its credentials are for the right account.`,
  );
  if ((await current.provider.describe?.(services.signal).catch(() => undefined))?.names) return;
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
  services: Pick<PoolServices, "clock" | "signal">,
  via: ProviderConfig,
  owner: string,
  stored: string,
): Promise<void> {
  await learnScope(services, via);
  if (via.scope === stored || (via.scope === undefined && via.scopeFailure === undefined)) return;
  // Credentials that list the pool's machines are for its account, even if the provider cannot name it.
  const isUnnamed = via.scope === undefined || via.isScopeOfCredentials;
  if (isUnnamed && (await listMachines(services, owner, [via])).listings.get(via)?.size) return;
  const reached = via.scope ?? `an unknown account (${messageOf(via.scopeFailure)})`;
  throw new Error(
    `The pool's machines belong to ${stored}, but the credentials are for ${reached}. No machine was deleted.`,
  );
}
