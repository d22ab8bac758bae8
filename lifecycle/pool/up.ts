import { messageOf } from "../../support/log.js";
import { StepFailure } from "../machine/steps.js";
import { isOfUnknownSource } from "../state/inventory.js";
import { closingApi, execute, hasLostLease } from "./execute.js";
import { wantedOf } from "../plan/observe.js";
import type { PoolRequest } from "./load.js";
import { verify } from "./prepare.js";
import { type PoolRecord, type RecordData, recordName } from "../state/record.js";
import { type Run, withRun } from "./run.js";
import type { StoredTemplate, ProviderConfigStore } from "../state/providerConfigs.js";
import { stableOf, stableRequest, targetOf } from "../state/stableTemplate.js";
import { type MachineStatus, statusOf } from "../state/status.js";

/** What the stack's state keeps of a run. */
export interface Applied {
  machines: MachineStatus[];
  revision: string;
  vault: ProviderConfigStore;
  /** Matches the pool's record for as long as this is the latest state. */
  applied: string;
}

/** The Pulumi resource that a run works for. */
export interface Holder {
  id: string;
  isCreate: boolean;
  /** A digest of where its stack's state lives, if that is known. */
  backend?: string;
}

/**
 * Brings a pool to its spec for a resource. With a `failure`, the result must still be stored; an error
 * that is thrown leaves the state as it was.
 */
export async function applyPool(request: PoolRequest, resource: Holder): Promise<Applied & { failure?: Error }> {
  const { refill, ...result } = await withRun(request, (run) => apply(request, run, resource));
  if (!refill) return result;
  request.log.info("The new template failed, so the missing machines are created from the last one that worked.");
  const machines = await repairPool({ ...refill, vault: result.vault }, result.applied).catch((error: unknown) => {
    request.log.warn(`The pool stays short of its size: ${messageOf(error)}`);
    return undefined;
  });
  return { ...result, machines: machines ?? result.machines };
}

async function apply(request: PoolRequest, run: Run, { id, isCreate, backend }: Holder) {
  const { data } = run.record;
  // A replacement takes the pool over only by succeeding. Until then the old resource must be able to delete it.
  const takesOver = isCreate && data.holder !== undefined;
  if (takesOver) requireSameStack(run, backend);
  const stableBefore = stableOf(run);
  await verify(run);
  if (!isCreate) Object.assign(data, { holder: id, backend } satisfies Partial<RecordData>);
  let failure = await execute(run);
  if (failure && takesOver) throw failure;
  if (failure && isCreate && run.roster.all().length === 0 && !hasLostLease(run)) {
    await run.record.remove(closingApi(run)).catch(() => {});
    throw failure;
  }

  const applied = run.randomText(10);
  Object.assign(data, { holder: id, backend, applied, unfinished: failure && "update" } satisfies Partial<RecordData>);
  try {
    if (!hasLostLease(run)) await run.record.save(closingApi(run));
  } catch (error) {
    if (takesOver) throw error;
    failure ??= error as Error;
  }
  // A template that no machine was ever made from has proved nothing.
  const isRolledOut = !failure && !data.rollingOut && run.roster.all().length > 0;
  const vault = vaultAfter(run, isRolledOut ? targetOf(run) : stableBefore);
  const refill = failure && refillAfter(request, { ...run, vault });
  return { machines: statusOf(run), revision: run.template.revision, vault, applied, failure, refill };
}

function requireSameStack({ record, owner }: Run, backend: string | undefined): void {
  const other = record.data.backend;
  if (other === undefined || backend === undefined || other === backend) return;
  throw new Error(
    `This cluster already has a pool of this name (owner ${owner}), held by a stack of the same project and name in ` +
      `another Pulumi backend or organisation. Nothing was changed. Rename this pool or stack. If that stack has moved here ` +
      `with its state, run pulumi up once without --replace. If its state is lost, delete the ConfigMap ` +
      `kube-system/${recordName(owner)}, and the next run adopts the machines.`,
  );
}

/** The repair that makes up for the machines which a failed canary kept the pool from getting. */
function refillAfter(request: PoolRequest, run: Run): PoolRequest | undefined {
  const isCanary = (error: unknown) =>
    error instanceof StepFailure && (error.step === "create" || error.step === "join");
  const stable = !run.signal.aborted && run.failures.some(isCanary) && stableRequest(request, run);
  // Without surge, the gap is where the next canary goes, so that a retry costs no other machine.
  const { size, surge, unavailable } = wantedOf(run, false);
  const wanted = surge > 0 ? size : size - 1;
  const serving = run.roster.all().filter(({ entry }) => entry.phase === "serving");
  if (!stable || serving.length >= wanted) return undefined;
  // The gap counts as unavailable.
  const rollout = { ...stable.spec.rollout, maxUnavailable: { count: Math.max(0, unavailable - (size - wanted)) } };
  return { ...stable, spec: { ...stable.spec, size: wanted, rollout } };
}

function vaultAfter({ vault, current, sources, roster }: Run, stable: StoredTemplate | undefined): ProviderConfigStore {
  const used = new Set([current.id, ...roster.all().flatMap(({ entry, source }) => [entry.source, source.id])]);
  const isUnclear = roster.all().some((member) => !member.listed && isOfUnknownSource({ sources }, member));
  const settings = [
    ...Object.entries(vault.settings).filter(([id]) => id === stable?.source),
    ...sources.filter(({ id }) => used.has(id) || isUnclear).map(({ id, settings }) => [id, settings] as const),
  ];
  const scope = current.scope ?? (current.id === vault.current ? vault.scope : undefined);
  return { key: vault.key, current: current.id, settings: Object.fromEntries(settings), scope, stable };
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
