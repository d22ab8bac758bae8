import { giveWay, LARGE_POOL } from "../../support/concurrency.js";
import { abridged } from "../../support/log.js";
import { awaitAdoption, displacesPods } from "../drain/replaceFirst.js";
import { approveRequests } from "../join/servingCertificates.js";
import { handBackPods } from "../machine/cordonAndDrain.js";
import { markNode } from "../machine/node.js";
import type { Run } from "../machine/rolloutState.js";
import { hasUnfinishedSoak } from "../machine/soak.js";
import { runStep } from "../machine/steps.js";
import { removesAllCapacity, sizeOf } from "../model/config.js";
import { infoOf, isAdopted, type TrackedMachine } from "../model/machine.js";
import { isCordonedByOthers, type OwnedKeys, stateOf, taintKey } from "../model/nodeState.js";
import { changeMachine } from "../model/providerCall.js";
import type { PoolSpec } from "../model/spec.js";
import { lastingTaints } from "../model/taints.js";
import { isTakenOver } from "../model/takeOver.js";
import { REPAIR_WINDOW_MS, whyDrifted } from "../plan/classify.js";
import { isOfUnknownSource } from "../state/inventory.js";
import { locationOf } from "../state/locations.js";
import { approvalScope, factsOf, type Pool, type PoolState, staleTokens } from "../state/poolState.js";
import type { RecordData } from "../state/record.js";
import { seal } from "../state/sealedSettings.js";

/** Claims the record, cleans up after earlier runs, and brings what can change on live machines up to date. */
export async function prepare(run: Run): Promise<void> {
  const {
    config: { purpose, spec },
    services: { api },
    state,
  } = run;
  await openRecord(run);
  if (purpose === "update" && !run.config.isAgent && !run.config.rollsBack) await storeFirstSize(run);
  const machines = state.machines.all();
  run.rollout.owesSoak = hasUnfinishedSoak(run);
  warnOfUnfindable(run);
  const wasDraining = state.machines
    .withForeign()
    .some(({ observed: { node } }) => node && !isTakenOver(node) && stateOf(node).marks.includes("draining"));
  const reset = (machine: TrackedMachine) => {
    const declare = purpose === "update" && machine.stored.phase === "serving";
    return markNode(run, machine, { draining: needsCordon(run, machine) }, { declare });
  };
  const left = state.machines.withForeign();
  await Promise.all([
    ...staleTokens(state).map((name) => state.tokens.revoke(api, name)),
    ...left.splice(0, LARGE_POOL).map(reset),
  ]);
  while (left.length > 0) {
    await giveWay(run.services);
    await Promise.all(left.splice(0, LARGE_POOL).map(reset));
  }
  if (wasDraining || displacesPods(spec.drain)) await awaitAdoption(api, await handBackPods(run, api));
  if (purpose !== "delete" && spec.kubelet?.approveServingCertificates) {
    await approveRequests(
      approvalScope(run),
      machines.map(({ observed }) => observed),
    );
  }
  if (purpose === "update") await Promise.all(machines.map((machine) => updateMachine(run, machine)));
}

/** A machine that may be half deleted takes no pods. Under `muster/maintenance` its cordon is kept, but none is added. */
function needsCordon(pool: Pool, machine: TrackedMachine): boolean {
  const { node } = machine.observed;
  const hasOwnCordon = !!node?.spec?.unschedulable && !isCordonedByOthers(node);
  if (isAdopted(machine) || machine.isForeign) return false;
  if (machine.stored.phase === "deleting") return hasOwnCordon || factsOf(pool, machine).handsOff !== "maintenance";
  // To lift it for a moment would only bring pods back to a Node that is about to go.
  return hasOwnCordon && pool.config.purpose === "delete" && removesAllCapacity(pool.config);
}

/** Writes the record for this run, which also shuts out any run that still thinks that it holds the lease. */
async function openRecord({ config, services, state }: Pool): Promise<void> {
  const { record, providers, machines } = state;
  const { data } = record;
  const unsaved = providers.filter(({ id }) => !config.providerStore.settings[id]);
  // Should a hand-over fail, the resource that it was to replace still needs what only that one can unseal.
  const isUnclear = machines.all().some((machine) => isOfUnknownSource(state, machine));
  // A rollback or a refill is given the settings of the run before it, which Pulumi has not stored yet.
  const keepsSealed = isUnclear || config.rollsBack || config.buildsStable;
  const sealed = unsaved.map(({ id, settings }) => [id, seal(config.providerStore, settings)] as const);
  data.sealed = { ...(keepsSealed && data.sealed), ...Object.fromEntries(sealed) };
  const used = new Set(machines.all().map(({ stored }) => stored.source));
  data.locations = Object.fromEntries([
    ...Object.entries(data.locations ?? {}).filter(([id]) => used.has(id)),
    ...providers.map(({ id, settings }) => [id, locationOf(settings)] as const),
  ]);
  data.everDeclared = everDeclared(config.spec, state);
  data.repairs = data.repairs.filter((at) => services.clock.now() - at < REPAIR_WINDOW_MS);
  // An agent that is stopped leaves its work to the next one, so only its failure counts as unfinished.
  if (config.purpose !== "repair" && !config.isAgent && !config.rollsBack) {
    const { size, autoscaling, version, drain, rollout } = config.spec;
    const wanted = { size, autoscaling, version, drain, revision: state.template.revision, holdBack: rollout.holdBack };
    Object.assign(data, {
      urn: config.urn,
      unfinished: config.purpose,
      outcome: undefined,
    } satisfies Partial<RecordData>);
    if (config.purpose === "update") data.wanted = wanted;
  }
  await record.save(services.api);
}

/** An autoscaled size lives in the cluster from the first `up` on, and for as long as `autoscaling` is set. */
async function storeFirstSize({
  config: { spec },
  services: { api },
  state: { control, sizesIfLost },
}: Pool): Promise<void> {
  if (!spec.autoscaling === !control.data.sizes) return;
  await control.update(api, (data) =>
    spec.autoscaling
      ? { ...data, sizes: data.sizes ?? sizesIfLost ?? { "": sizeOf(spec) } }
      : { ...data, sizes: undefined, removals: undefined },
  );
}

function everDeclared(spec: PoolSpec, { record, machines }: PoolState): OwnedKeys {
  const all = [
    record.data.everDeclared,
    { labels: Object.keys(spec.labels), taints: lastingTaints(spec).map(taintKey) },
    ...machines.all().map(({ observed: { node } }) => node && stateOf(node)),
  ];
  const union = (kind: keyof OwnedKeys) => [...new Set(all.flatMap((keys) => keys?.[kind] ?? []))];
  return { labels: union("labels"), taints: union("taints") };
}

// A machine is noted under new settings only once they are applied, so an interrupted update is done again.
async function updateMachine({ config, services, state, rollout }: Run, machine: TrackedMachine): Promise<void> {
  const { stored } = machine;
  const { via, listed } = machine.observed;
  if (!listed || stored.source === via.id) return;
  if (via === state.current && stored.phase !== "deleting" && via.provider.update) {
    const update = async (signal: AbortSignal) => via.provider.update?.(infoOf(config.owner, machine), signal);
    await runStep(machine, "update", services.signal, () =>
      rollout.limitCreates(() => changeMachine(services, update)),
    );
  }
  // Drift that the new settings cause is found by comparing them with the old, so such a machine keeps the old.
  if (whyDrifted(state.providers, machine)?.cause !== "settings") stored.source = via.id;
}

// A record of format 1 may not say where an interrupted run's settings pointed.
function warnOfUnfindable({ config, services, state }: Pool): void {
  const { record, machines, template } = state;
  const unfindable = machines
    .all()
    .filter((machine) => !machine.observed.listed && isOfUnknownSource(state, machine))
    .filter(({ stored }) => !record.data.locations?.[stored.source])
    .filter(({ stored }) => stored.phase === "starting" || stored.revision !== template.revision);
  if (unfindable.length === 0) return;
  services.log.warn(
    `${abridged(unfindable.map(({ name }) => name))} were requested by an interrupted run whose settings were never ` +
      `saved to the state, and the present settings do not find them. If that run used another region or provider, ` +
      `delete the machines tagged with the owner ${config.owner} there.`,
  );
}
