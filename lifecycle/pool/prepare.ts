import { InputError } from "../../inputs/parse.js";
import { sleep } from "../clock.js";
import { restoreDisplaced } from "../drain/displace.js";
import { abridged } from "../log.js";
import { stateOf } from "../machine/nodeState.js";
import { markNode } from "../machine/nodeWrites.js";
import { callProvider, WRITE_TIMEOUT_MS } from "../machine/providerCall.js";
import { step } from "../machine/report.js";
import { isOfUnknownSource, relist } from "./census.js";
import { infoOf, isOverruled, type Member } from "./member.js";
import { observeAll, REPAIR_WINDOW_MS, wantedOf } from "./observe.js";
import type { Plan } from "./plan.js";
import { planPool } from "./planner.js";
import type { Pool } from "./pool.js";
import { checkInPlace, refuseForbidden } from "./refusals.js";
import type { Run } from "./run.js";
import { seal } from "./sources.js";
import { checkTemplate } from "./template.js";
import { versionSkew } from "./versions.js";

// Longer than a list lags, and than Kubernetes takes to notice a dead Node.
const OVERRULED_WAIT_MS = 60_000;
const RELIST_MS = 3000;

/** The plan for a pool as it stands, or an error if its inputs forbid it. */
export function firstPlan(pool: Pool): Plan {
  const machines = observeAll(pool);
  const wanted = wantedOf(pool, false);
  const plan = planPool(wanted, machines);
  if (pool.purpose === "update") refuseForbidden(pool, wanted, machines, plan);
  return plan;
}

export const hasWork = (plan: Plan): boolean => plan.intents.length > 0 || plan.missing > 0;

export function describeOverruled(members: Member[]): string {
  return (
    `The provider does not list ${abridged(members.map(({ name }) => name))}, but each has a Ready Node. That usually ` +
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
  const mayHaveMoved = run.roster.all().some((member) => isOverruled(member) && member.entry.source !== run.current.id);
  if (mayHaveMoved) await settleOverruled(run);
  const plan = firstPlan(run);
  if (plan.missing > 0 || plan.intents.some(({ action }) => action === "upgrade")) {
    const skew = versionSkew(run.spec.version, await run.api.serverVersion());
    if (skew) throw new InputError([{ property: "version", reason: skew.reason }]);
  }
  if (hasWork(plan)) await settleOverruled(run);
}

// Deleting such a machine would seem to succeed, and it would be lost.
async function settleOverruled(run: Run): Promise<void> {
  const deadline = run.clock.now() + OVERRULED_WAIT_MS;
  for (let members; (members = run.roster.all().filter(isOverruled)).length > 0; await relist(run)) {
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
  if (run.purpose === "update") await Promise.all(members.map((member) => updateMachine(run, member)));
}

export function staleTokens({ tokens, roster }: Pool): string[] {
  return tokens.machines.filter((name) => roster.get(name)?.entry.phase !== "starting");
}

// A machine is noted under new settings only once they are applied, so an interrupted update is done again.
async function updateMachine(run: Run, member: Member): Promise<void> {
  const { entry, source, listed } = member;
  if (!listed || entry.source === source.id) return;
  if (source === run.current && entry.phase !== "deleting" && source.provider.update) {
    const update = async (signal: AbortSignal) => source.provider.update?.(infoOf(run.owner, member), signal);
    await step(member, "update", run.signal, () => run.limitCreates(() => callProvider(run, WRITE_TIMEOUT_MS, update)));
  }
  entry.source = source.id;
}

function warnOfStranded(run: Run, members: Member[]): void {
  // A region is seldom part of the template, so a machine of the present revision may be elsewhere too.
  const stranded = members
    .filter((member) => !member.listed && isOfUnknownSource(run, member))
    .filter(({ entry }) => entry.phase === "starting" || entry.revision !== run.template.revision);
  if (stranded.length === 0) return;
  run.log.warn(
    `${abridged(stranded.map(({ name }) => name))} were begun by an interrupted run whose settings never reached the ` +
      `state, and the present settings do not find them. If that run used another region or provider, delete the ` +
      `machines tagged with the owner ${run.owner} there.`,
  );
}
