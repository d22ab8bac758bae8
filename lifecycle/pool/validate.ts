import { InputError } from "../../inputs/parse.js";
import { sleep } from "../../support/clock.js";
import { abridged, messageOf } from "../../support/log.js";
import { versionSkew } from "../../support/versions.js";
import { CANNOT_LIST_VOLUMES } from "../drain/localVolumes.js";
import { CANNOT_LIST_REPLICAS } from "../drain/longhorn.js";
import { discoverEndpoint } from "../join/discovery.js";
import { requireRejoinable } from "../join/rejoin.js";
import { keepsLocalData } from "../model/config.js";
import { isUnlistedButReporting, type TrackedMachine } from "../model/machine.js";
import { checkInPlace, checkTemplate, enforceGuards } from "../plan/guards.js";
import { hasWork, planPool } from "../plan/planner.js";
import { stableConfig } from "../plan/stableTemplate.js";
import { isProgramCause, type Plan } from "../plan/types.js";
import { foreignFacts, whyNothingIsTaken } from "../state/foreignNodes.js";
import { isOfUnknownSource, relist } from "../state/inventory.js";
import { describeRefusedHosts, requireUsableHosts } from "../state/joinedHosts.js";
import { describeLocation, relocate } from "../state/locations.js";
import { hasNotices, updateNotices } from "../state/notices.js";
import { allFacts, learnLocalVolumes, type Pool, wantedOf } from "../state/poolState.js";
import { recordName } from "../state/record.js";
import { describeForgotten, requireRemembered } from "../state/unrecorded.js";
import { confirmTakenBack, GONE_SHOWS_MS } from "../state/unsentDeletes.js";
import { awaitCutOffMachines } from "./halfJoined.js";

const RELIST_MS = 3000;

const namesOf = (machines: TrackedMachine[]) => abridged(machines.map(({ name }) => name));

/** Every reason not to start. It changes nothing, and resolves to the first plan. */
export async function validate(pool: Pool): Promise<Plan> {
  const {
    config: { spec, purpose },
    services: { api, log },
    state,
  } = pool;
  if (purpose === "delete" && state.control.data.paused !== undefined) {
    throw new Error("The pool is paused, so no machine was deleted. Run muster resume, and then run again.");
  }
  if (purpose !== "delete") {
    checkTemplate(spec, state.template);
    checkInPlace(spec, state.template);
  }
  await confirmTakenBack(pool);
  await tellCopiesApart(pool);
  // Until a list shows a machine of other settings, there is no telling whether the present ones reach it.
  const mayHaveMoved = (machine: TrackedMachine) =>
    isUnlistedButReporting(machine) && machine.stored.source !== state.current.id;
  if (state.machines.all().some(mayHaveMoved)) await awaitListed(pool);
  requireFindable(pool);
  if (purpose !== "delete") await awaitCutOffMachines(pool);
  const noticeFailure = hasNotices(pool) ? await updateNotices(pool) : undefined;
  if (noticeFailure) log.warn(`The platform's notices cannot be read: ${messageOf(noticeFailure)}`);
  const plan = await firstPlan(pool);
  for (const warning of standingWarnings(pool, plan)) log.warn(warning);
  if (plan.missing > 0 || plan.intents.some(({ action }) => action === "upgrade" || action === "adopt")) {
    const skew = versionSkew(spec.version, await api.serverVersion());
    if (skew) throw new InputError([{ property: "version", reason: skew.reason }]);
  }
  if (hasWork(plan)) await awaitListed(pool);
  await checkHostsCanRejoin(pool, plan);
  return plan;
}

/** The plan for a pool as it stands, or an error if its inputs forbid it. */
export async function firstPlan(pool: Pool): Promise<Plan> {
  const { config, state } = pool;
  requireRemembered(pool);
  const wanted = wantedOf(pool);
  let machines = allFacts(pool);
  let plan = planPool(wanted, machines, foreignFacts(pool));
  // A restart that does not help is followed by a delete.
  const mayDelete = plan.intents.some(({ action }) => ["delete", "restart", "takeOver"].includes(action));
  if (plan.heldBack.length > 0 || mayDelete) {
    await learnLocalVolumes(state, state.machines.withForeign());
    if (wanted.size > 0 && plan.intents.some(({ cause }) => cause === "surplus"))
      state.podsForShrink = await state.workloads();
    machines = allFacts(pool);
    plan = planPool(wantedOf(pool), machines, foreignFacts(pool));
  }
  if (config.purpose === "update" && !config.rollsBack) requireUsableHosts(pool);
  if (config.purpose === "update") enforceGuards(config.spec, state.template, { wanted, machines, plan });
  return plan;
}

/** What both preview and `up` say of the pool as it is. */
export function standingWarnings({ config, state }: Pick<Pool, "config" | "state">, plan: Plan): string[] {
  const isUntried =
    config.purpose === "update" && !!config.spec.autoscaling && plan.size === 0 && !!stableConfig({ config, state });
  const { copies } = state.record.data;
  const deletes = plan.intents.some(({ action }) => action === "delete");
  const unknown = state.machines
    .serving()
    .filter(({ observed: { health } }) => health.status === "unknown" && health.message)
    .map(({ name, observed }) => `${name}: ${observed.health.message}`);
  const doubt = state.current.scope === undefined && describeEmptyList(state);
  return [
    doubt && `${doubt}. If its credentials are for another account, they are still there.`,
    copies && config.purpose !== "delete" && describeCopies(copies),
    deletes && keepsLocalData(config) && state.localVolumes?.isComplete === false && CANNOT_LIST_VOLUMES,
    keepsLocalData(config) && state.localVolumes?.longhorn.isForbidden && CANNOT_LIST_REPLICAS,
    isUntried && "The pool has no machine to try its new template on, so it still grows from the last one that worked.",
    whyNothingIsTaken({ config, state }),
    describeRefusedHosts({ state }),
    state.forgotten.length > 0 && describeForgotten(state.forgotten),
    unknown.length > 0 && `The health of these machines is unknown:\n  ${abridged(unknown, 5, "\n  ")}`,
  ].filter((warning) => typeof warning === "string");
}

export function describeCopies(copies: string[]): string {
  return (
    `${abridged(copies)} carry the pool's tags, but are copies that Muster did not make and will not delete. ` +
    `Delete them, or remove their muster tags.`
  );
}

export function describeUnlisted(machines: TrackedMachine[]): string {
  return (
    `The provider does not list ${namesOf(machines)}, but their kubelets still post node status. That usually means ` +
    `credentials for the wrong account, or settings for another region.`
  );
}

// Deleting such a machine would seem to succeed, and leak it.
async function awaitListed(pool: Pool): Promise<void> {
  const { clock, log, signal } = pool.services;
  const deadline = clock.now() + GONE_SHOWS_MS;
  for (
    let unlisted;
    (unlisted = pool.state.machines.all().filter(isUnlistedButReporting)).length > 0;
    await relist(pool)
  ) {
    if (clock.now() >= deadline) {
      const remedy =
        "Run again with the credentials and settings that made them. If one is really gone, delete its Node.";
      throw new Error(`${describeUnlisted(unlisted)} Nothing was changed. ${remedy}`);
    }
    log.progress(`waiting for the provider to list ${namesOf(unlisted)}`);
    await sleep(clock, RELIST_MS, signal);
  }
}

/** Only time tells a copy whose original has just gone from a machine that its platform has made anew. */
async function tellCopiesApart(pool: Pool): Promise<void> {
  const { clock, log, signal } = pool.services;
  const deadline = clock.now() + GONE_SHOWS_MS;
  const doubtful = () => pool.state.machines.all().filter(({ observed }) => observed.mayBeCopy);
  for (; doubtful().length > 0 && clock.now() < deadline; await relist(pool)) {
    log.progress(`making sure that the provider lists no copy of ${namesOf(doubtful())}`);
    await sleep(clock, RELIST_MS, signal);
  }
  for (const { stored, observed } of doubtful()) {
    stored.providerId = observed.info?.providerId;
    observed.mayBeCopy = false;
  }
}

/** Refuses to take machines for gone where the lists may have looked in the wrong place. */
function requireFindable({ config: { settings, owner }, state }: Pool): void {
  const machines = state.machines.all();
  const isListed = ({ observed }: TrackedMachine) => observed.listed;
  const ofUnknownSource = machines.filter((machine) => isOfUnknownSource(state, machine));
  for (const [source, made] of Map.groupBy(ofUnknownSource, ({ stored }) => stored.source)) {
    const location = state.record.data.locations?.[source];
    if (!location || relocate(settings, location) || made.some(isListed)) continue;
    throw new Error(
      `An interrupted run requested ${namesOf(made)} with other machine settings (${describeLocation(location)}), which ` +
        `were never saved to the state. Nothing was changed. Run pulumi up once with those settings, or delete the ` +
        `machines tagged with the owner ${owner} there and then the ConfigMap kube-system/${recordName(owner)}.`,
    );
  }
  const doubt = describeEmptyList(state);
  const { scope } = state.current;
  if (!doubt || scope === undefined) return;
  throw new Error(
    `${doubt} in ${scope}, and no account is stored for them. Nothing was changed. Run again with the ` +
      `credentials that made them. If they are really gone, delete their Nodes.`,
  );
}

/** Only a stored account could tell machines that are all gone from machines that are out of sight. */
function describeEmptyList({ machines }: Pool["state"]): string | undefined {
  const unlisted = machines
    .serving()
    .filter(({ stored, observed }) => !observed.listed && observed.node && !stored.scope);
  const isInDoubt =
    unlisted.length > 0 &&
    !machines.all().some(({ observed }) => observed.listed) &&
    !unlisted.some(isUnlistedButReporting);
  return isInDoubt ? `The provider lists none of the pool's machines (${namesOf(unlisted)})` : undefined;
}

/** Without surge a host is reset before the new template has run anywhere, so each is checked first. */
async function checkHostsCanRejoin(pool: Pool, plan: Plan): Promise<void> {
  const {
    config: { spec, cluster },
    services,
    state,
  } = pool;
  const { join, traits } = state.template;
  if (!join || !traits.names || plan.missing === 0 || wantedOf(pool).surge > 0) return;
  const hosts = plan.intents
    .filter(({ action, cause, name }) => action === "delete" && isProgramCause(cause) && traits.names?.includes(name))
    .flatMap(({ name }) => state.machines.get(name)?.observed.info ?? []);
  if (hosts.length === 0) return;
  const endpoint = await discoverEndpoint(services.api, join, cluster);
  const request = { ...endpoint, join, version: spec.version, kubelet: spec.kubelet, name: "", labels: {}, taints: [] };
  await requireRejoinable(services, request, state.current.provider, hosts);
}
