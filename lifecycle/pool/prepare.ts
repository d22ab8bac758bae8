import { InputError } from "../../inputs/parse.js";
import { sleep } from "../../support/clock.js";
import { restoreDisplaced } from "../drain/replaceFirst.js";
import { CANNOT_LIST_VOLUMES } from "../drain/localVolumes.js";
import { approveRequests } from "../join/servingCertificates.js";
import { abridged } from "../../support/log.js";
import { stateOf } from "../model/nodeState.js";
import { markNode } from "../machine/nodeWrites.js";
import { changeMachine } from "../model/providerCall.js";
import { step } from "../machine/steps.js";
import { isOfUnknownSource, relist } from "../state/inventory.js";
import { checkHostsCanRejoin } from "./hostCheck.js";
import { describeLocation, locationOf, relocate } from "../state/locations.js";
import { infoOf, isUnlistedButReporting, type TrackedMachine } from "../model/machine.js";
import { keepsLocalData, observeAll, REPAIR_WINDOW_MS, wantedOf, whyDrifted } from "../plan/observe.js";
import type { Plan } from "../plan/types.js";
import { planPool } from "../plan/planner.js";
import { learnLocalVolumes, type Pool } from "./load.js";
import { recordName } from "../state/record.js";
import { checkInPlace, enforceGuards } from "../plan/guards.js";
import type { Run } from "./run.js";
import { seal } from "../state/providerConfigs.js";
import { checkTemplate } from "../model/template.js";
import { versionSkew } from "../../support/versions.js";

// Longer than a list lags, and than Kubernetes takes to notice a dead Node.
const OVERRULED_WAIT_MS = 60_000;
const RELIST_MS = 3000;

/** The plan for a pool as it stands, or an error if its inputs forbid it. */
export async function firstPlan(pool: Pool): Promise<Plan> {
  const wanted = wantedOf(pool, false);
  let machines = observeAll(pool);
  let plan = planPool(wanted, machines);
  if (plan.heldBack.length > 0 || plan.intents.some(({ action }) => action === "delete")) {
    await learnLocalVolumes(pool, pool.roster.all());
    machines = observeAll(pool);
    plan = planPool(wanted, machines);
  }
  if (pool.purpose === "update") enforceGuards(pool, wanted, machines, plan);
  return plan;
}

export const hasWork = (plan: Plan): boolean => plan.intents.length > 0 || plan.missing > 0;

export function describeOverruled(members: TrackedMachine[]): string {
  return (
    `The provider does not list ${abridged(members.map(({ name }) => name))}, but the kubelet of each still reports. That usually ` +
    `means credentials for the wrong account, or settings for another region.`
  );
}

/** Every reason not to start. It changes nothing. */
export async function verify(run: Run): Promise<void> {
  if (run.purpose !== "delete") {
    checkTemplate(run.spec, run.template);
    checkInPlace(run);
  }
  // Until a list shows a machine of other settings, there is no telling whether the present ones reach it.
  const mayHaveMoved = run.roster
    .all()
    .some((member) => isUnlistedButReporting(member) && member.entry.source !== run.current.id);
  if (mayHaveMoved) await settleOverruled(run);
  requireFindable(run);
  const plan = await firstPlan(run);
  for (const warning of standingWarnings(run, plan)) run.log.warn(warning);
  if (plan.missing > 0 || plan.intents.some(({ action }) => action === "upgrade")) {
    const skew = versionSkew(run.spec.version, await run.api.serverVersion());
    if (skew) throw new InputError([{ property: "version", reason: skew.reason }]);
  }
  if (hasWork(plan)) await settleOverruled(run);
  await checkHostsCanRejoin(run, plan);
}

export function describeCopies(copies: string[]): string {
  return `${abridged(copies)} carry the pool's tags, but are copies that Muster did not make and will not delete. Delete them, or remove their muster tags.`;
}

/** What both preview and `up` say of the pool as it is. */
export function standingWarnings(pool: Pool, plan: Plan): string[] {
  const { record, localVolumes, roster } = pool;
  const removes = plan.intents.some(({ action }) => action === "delete");
  const unknown = roster
    .all()
    .filter(({ entry, health }) => entry.phase === "serving" && health.status === "unknown" && health.message)
    .map(({ name, health }) => `${name}: ${health.message}`);
  return [
    record.data.copies && pool.purpose !== "delete" && describeCopies(record.data.copies),
    removes && keepsLocalData(pool) && localVolumes?.isComplete === false && CANNOT_LIST_VOLUMES,
    unknown.length > 0 && `The health of these machines is unknown:\n  ${abridged(unknown, 5, "\n  ")}`,
  ].filter((warning) => typeof warning === "string");
}

/** Refuses to take machines for gone where the lists may have looked in the wrong place. */
function requireFindable(run: Run): void {
  const { roster, record, current, settings, owner } = run;
  const members = roster.all();
  const bySource = Map.groupBy(
    members.filter((member) => isOfUnknownSource(run, member)),
    ({ entry }) => entry.source,
  );
  for (const [source, made] of bySource) {
    const location = record.data.locations?.[source];
    if (!location || relocate(settings, location) || made.some(({ listed }) => listed)) continue;
    throw new Error(
      `An interrupted run requested ${abridged(made.map(({ name }) => name))} with other machine settings ` +
        `(${describeLocation(location)}), which were never saved to the state. Nothing was changed. Run pulumi up once with those ` +
        `settings, or delete the machines tagged with the owner ${owner} there and then the ConfigMap kube-system/${recordName(owner)}.`,
    );
  }
  const unlisted = members.filter(
    ({ entry, listed, node }) => entry.phase === "serving" && !listed && node && !entry.scope,
  );
  if (unlisted.length === 0 || members.some(({ listed }) => listed) || unlisted.some(isUnlistedButReporting)) return;
  const doubt = `The provider lists none of the pool's machines (${abridged(unlisted.map(({ name }) => name))})`;
  if (current.scope === undefined)
    return run.log.warn(`${doubt}. If its credentials are for another account, they are still there.`);
  throw new Error(
    `${doubt} in ${current.scope}, and their account is not on record. Nothing was changed. Run again with the ` +
      `credentials that made them. If they are really gone, delete their Nodes.`,
  );
}

// Deleting such a machine would seem to succeed, and it would be lost.
async function settleOverruled(run: Run): Promise<void> {
  const deadline = run.clock.now() + OVERRULED_WAIT_MS;
  for (let members; (members = run.roster.all().filter(isUnlistedButReporting)).length > 0; await relist(run)) {
    if (run.clock.now() >= deadline) {
      const wayOut =
        "Run again with the credentials and settings that made them. If one is really gone, delete its Node.";
      throw new Error(`${describeOverruled(members)} Nothing was changed. ${wayOut}`);
    }
    run.log.progress(`waiting for the provider to list ${abridged(members.map(({ name }) => name))}`);
    await sleep(run.clock, RELIST_MS, run.signal);
  }
}

/** Writes the record for this run, which also shuts out any run that still thinks that it holds the lease. */
export async function openRecord(run: Run): Promise<void> {
  const { data } = run.record;
  const unsaved = run.sources.filter(({ id }) => !run.vault.settings[id]);
  // Should a hand-over fail, the resource that it was to replace still needs what only that one can unseal.
  const isUnclear = run.roster.all().some((member) => isOfUnknownSource(run, member));
  const sealed = unsaved.map(({ id, settings }) => [id, seal(run.vault, settings)] as const);
  data.sealed = { ...(isUnclear && data.sealed), ...Object.fromEntries(sealed) };
  const used = new Set(run.roster.all().map(({ entry }) => entry.source));
  data.locations = Object.fromEntries([
    ...Object.entries(data.locations ?? {}).filter(([id]) => used.has(id)),
    ...run.sources.map(({ id, settings }) => [id, locationOf(settings)] as const),
  ]);
  data.repairs = data.repairs.filter((at) => run.clock.now() - at < REPAIR_WINDOW_MS);
  if (run.purpose !== "repair") Object.assign(data, { urn: run.urn, unfinished: run.purpose });
  await run.record.save(run.api);
}

/** Clears up after earlier runs, and brings what can change on live machines up to date. */
export async function tidy(run: Run): Promise<void> {
  const { api, roster, tokens } = run;
  const members = roster.all();
  warnOfStranded(run, members);
  if (members.some(({ node }) => node && stateOf(node).marks.includes("draining"))) {
    await restoreDisplaced(api, run.owner);
  }
  await Promise.all([
    ...staleTokens(run).map((name) => tokens.revoke(api, name)),
    ...members.map((member) => {
      const { phase } = member.entry;
      const declare = run.purpose === "update" && phase === "serving";
      return markNode(run, member, { draining: phase === "deleting" }, { declare });
    }),
  ]);
  if (run.purpose !== "delete" && run.spec.kubelet?.approveServingCertificates) await approveRequests(run, members);
  if (run.purpose === "update") await Promise.all(members.map((member) => updateMachine(run, member)));
}

export function staleTokens({ tokens, roster }: Pool): string[] {
  return tokens.machines.filter((name) => roster.get(name)?.entry.phase !== "starting");
}

// A machine is noted under new settings only once they are applied, so an interrupted update is done again.
async function updateMachine(run: Run, member: TrackedMachine): Promise<void> {
  const { entry, source, listed } = member;
  if (!listed || entry.source === source.id) return;
  if (source === run.current && entry.phase !== "deleting" && source.provider.update) {
    const update = async (signal: AbortSignal) => source.provider.update?.(infoOf(run.owner, member), signal);
    await step(member, "update", run.signal, () => run.limitCreates(() => changeMachine(run, update)));
  }
  // Only the settings that made it can show that it is the new ones that call it drifted.
  if (whyDrifted(run, member)?.cause !== "settings") entry.source = source.id;
}

function warnOfStranded(run: Run, members: TrackedMachine[]): void {
  // A region is seldom part of the template, so a machine of the present revision may be elsewhere too.
  const stranded = members
    .filter(
      (member) => !member.listed && isOfUnknownSource(run, member) && !run.record.data.locations?.[member.entry.source],
    )
    .filter(({ entry }) => entry.phase === "starting" || entry.revision !== run.template.revision);
  if (stranded.length === 0) return;
  run.log.warn(
    `${abridged(stranded.map(({ name }) => name))} were requested by an interrupted run whose settings were never saved to the ` +
      `state, and the present settings do not find them. If that run used another region or provider, delete the ` +
      `machines tagged with the owner ${run.owner} there.`,
  );
}
