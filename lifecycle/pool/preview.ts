import type { V1Node, V1Pod } from "@kubernetes/client-node";
import { nameOf } from "../../kube/kinds.js";
import { versionOf } from "../../kube/nodes.js";
import { abridged, plural } from "../../support/log.js";
import { approvableRequests } from "../join/servingCertificates.js";
import { mayStayThrough } from "../machine/drainScope.js";
import { declaredFor } from "../machine/node.js";
import { hasNoPlaceForScript, servicesAtRisk } from "../machine/upgrade.js";
import { removesAllCapacity, type PoolRequest } from "../model/config.js";
import { hostOf, isMaintained, isUnlistedButReporting, type TrackedMachine } from "../model/machine.js";
import { isCordonedByOthers, nodePatch } from "../model/nodeState.js";
import { isOutOfService } from "../plan/classify.js";
import { describeBlocked, describeDeferred, describeRepairPause, failsTheRun } from "../plan/guards.js";
import { hasWork, planPool } from "../plan/planner.js";
import { isProgramCause, isShrink, type Plan, type Step } from "../plan/types.js";
import { changedFields } from "../preview/changedFields.js";
import { describeHarms, describeSteps, type ExplainedStep, withoutReason } from "../preview/describePlan.js";
import { forecast, type Forecast, type PlannedDrain } from "../preview/forecast.js";
import { nodesAfter, nodesWithout } from "../preview/nodesAfter.js";
import { emptyPlan, type PoolPlan, type Preview } from "../preview/poolPlan.js";
import { foreignFacts } from "../state/foreignNodes.js";
import { allFacts, approvalScope, learnLocalVolumes, type Pool, staleTokens, wantedOf } from "../state/poolState.js";
import { confinedTo } from "../upgrade/readinessGaps.js";
import { describeUnlisted, firstPlan, standingWarnings } from "./validate.js";

const MOST_WARNINGS = 10;

/** What `up` would do to the pool, and what would stand in its way. It writes nothing. */
export async function previewPool(pool: Pool): Promise<Preview & { needsUpdate: boolean }> {
  const { config, state } = pool;
  const now = await firstPlan(pool);
  const whole = now.deferral ? await planUndeferred(pool) : now;
  const edited = state.machines.serving().filter((machine) => needsNodeEdit(pool, machine));
  const requesters = state.machines.all().map(({ observed }) => observed);
  const requests = config.spec.kubelet?.approveServingCertificates
    ? await approvableRequests(approvalScope(pool), requesters)
    : [];
  const { moving, harms, blockers } = await forecastPlan(pool, whole, edited.length > 0);
  const steps = explainSteps(pool, now, whole, moving);
  const until = now.deferral?.until;
  const plan: PoolPlan = {
    ...emptyPlan(config.urn, "update"),
    owner: config.owner,
    create: whole.missing - steps.filter(({ action }) => action === "replace").length,
    steps: steps.map(withoutReason),
    heldBack: whole.heldBack,
    blocked: whole.blocked.map((step) => ({
      machine: step.name,
      cause: step.cause,
      by: step.by,
      failsRun: failsTheRun(step),
    })),
    editedNodes: edited.length,
    deferredUntil: until === undefined ? undefined : new Date(until).toISOString(),
    harms,
  };
  const lines = [
    ...describeSteps(steps, plan.create),
    ...(edited.length > 0 ? [`update the labels, annotations or taints of ${plural(edited.length, "Node")}`] : []),
    ...(requests.length > 0 ? [`approve ${plural(requests.length, "serving certificate request")}`] : []),
    ...describeLeft(pool, whole),
  ];
  const emptiesPool = removesAllCapacity(config) && steps.some(({ pods }) => pods.length > 0);
  const warnings = [
    ...obstacles(pool, now, whole),
    ...describeHarms(harms, blockers),
    ...(emptiesPool ? ["The pool is left with no machine, so pods without room elsewhere stay Pending."] : []),
  ];
  const needsUpdate =
    hasWork(now) ||
    now.deferral !== undefined ||
    now.blocked.some(failsTheRun) ||
    edited.length > 0 ||
    staleTokens(state).length > 0 ||
    requests.length > 0;
  return { needsUpdate, plan, lines, warnings };
}

/** The plan as it will be once the window opens, since what is approved now is carried out then. */
async function planUndeferred(pool: Pool): Promise<Plan> {
  await learnLocalVolumes(pool.state, pool.state.machines.withForeign());
  return planPool({ ...wantedOf(pool), deferral: undefined }, allFacts(pool), foreignFacts(pool));
}

function needsNodeEdit({ config, services }: PoolRequest, machine: TrackedMachine): boolean {
  const { node } = machine.observed;
  const marks = { outOfService: isOutOfService(config.spec.health, machine, services.clock.now()) };
  return !!node && !!nodePatch(node, marks, declaredFor(config, machine.name, node));
}

function explainSteps({ config, state }: Pool, now: Plan, whole: Plan, moving: Forecast["moving"]): ExplainedStep[] {
  const deletes = whole.intents.filter(({ action }) => action === "delete");
  const replaced = new Set(
    deletes.toSorted((a, b) => Number(isShrink(a)) - Number(isShrink(b))).slice(0, whole.missing),
  );
  const startsNow = new Set(now.intents.map(({ name, action }) => `${action} ${name}`));
  return whole.intents.map((step) => {
    const { name, cause } = step;
    const stored = state.machines.get(name)?.stored;
    // An outdated machine that nothing replaces goes because of the size.
    const isSurplus = step.action === "delete" && !replaced.has(step) && isProgramCause(cause);
    const hasNewSettings = stored && !isSurplus && isProgramCause(cause) && cause !== "version" && cause !== "patch";
    return {
      machine: name,
      action: replaced.has(step) ? "replace" : step.action === "delete" ? "remove" : step.action,
      cause: isSurplus ? "surplus" : cause,
      reason: isSurplus
        ? `the pool is larger than its size of ${whole.size}, and this machine is outdated`
        : step.reason,
      fields: hasNewSettings ? changedFields(config, stored) : [],
      pods: moving.get(name) ?? [],
      deferred: !startsNow.has(`${step.action} ${name}`),
    };
  });
}

async function forecastPlan(pool: Pool, plan: Plan, editsNodes: boolean): Promise<Forecast> {
  const { config, services, state } = pool;
  const { surge, unavailable } = wantedOf(pool);
  const drains: PlannedDrain[] = [];
  const resets: V1Node[] = [];
  const claims: string[] = [];
  for (const step of plan.intents) {
    const machine = state.machines.get(step.name);
    const node = machine?.observed.node;
    // Someone else deletes a Node that is taken over.
    const deletes = step.action === "delete" || step.action === "takeOver";
    if (machine && deletes) claims.push(...(state.localVolumes?.claimsLostWith(hostOf(machine)) ?? []));
    const isReset = step.action === "restart" && step.cause === "unhealthy" && !step.drain;
    if (node && isReset && machine.observed.info?.state !== "stopped") resets.push(node);
    if (!machine || !node || !(await needsDrain(pool, step, machine, nameOf(node)))) continue;
    const mayStay = (pod: V1Pod) => mayStayThrough(step.action, pool, machine, pod);
    const leavesPoolShort =
      step.action === "delete" ? surge === 0 && plan.missing > 0 : ["upgrade", "patch"].includes(step.action);
    drains.push({ machine: step.name, node, deletes, leavesPoolShort, mayStay });
  }
  const after = drains.length > 0 || editsNodes ? nodesAfter(pool, plan) : nodesWithout([], new Set());
  return forecast({
    api: services.api,
    spec: config.spec.drain,
    workloads: state.workloads,
    drains,
    resets,
    drainsAtOnce: Math.max(1, unavailable),
    after,
    claims,
    volumes: state.localVolumes,
  });
}

async function needsDrain(pool: Pool, { drain }: Step, machine: TrackedMachine, nodeName: string): Promise<boolean> {
  if (drain !== "ifServiceAtRisk") return drain;
  if (hasNoPlaceForScript(machine, await pool.state.workloads())) return true;
  return confinedTo(await servicesAtRisk(pool, nodeName), [nodeName]).length > 0;
}

/** What stays as it is, although someone may have forgotten it. These show even when nothing else changes. */
function describeLeft({ state }: Pool, plan: Plan): string[] {
  const held = plan.heldBack.map((name) => {
    const { stored, observed } = state.machines.get(name) ?? {};
    return `${name} (version ${versionOf(observed?.node) ?? "unknown"}, template ${stored?.revision})`;
  });
  const planned = new Set([...plan.intents, ...plan.blocked].map(({ name }) => name));
  const idle = state.machines.serving().filter(({ name }) => !planned.has(name));
  const leaving = (how: string, applies: typeof isMaintained) => {
    const names = idle.filter(({ observed }) => applies(observed.node)).map(({ name }) => name);
    return names.length > 0 ? [`leave ${abridged(names)} ${how}`] : [];
  };
  return [
    ...(held.length > 0 ? [`hold back ${abridged(held)}`] : []),
    ...leaving("in maintenance", isMaintained),
    ...leaving("cordoned", (node) => isCordonedByOthers(node) && !isMaintained(node)),
    ...(state.control.data.paused !== undefined ? ["stay paused, until muster resume"] : []),
  ];
}

function obstacles(pool: Pool, now: Plan, whole: Plan): string[] {
  const unlisted = pool.state.machines.all().filter(isUnlistedButReporting);
  const blocked = whole.blocked.map(
    (step) => `${describeBlocked(step)}${failsTheRun(step) ? " Until then the update fails." : ""}`,
  );
  const deferred = describeDeferred(now);
  return [
    ...(blocked.length > 0 ? [abridged(blocked, MOST_WARNINGS, "\n")] : []),
    ...(deferred ? [deferred] : []),
    ...(now.repairPause ? [describeRepairPause(now.repairPause)] : []),
    ...(unlisted.length > 0 ? [`${describeUnlisted(unlisted)} They are left as they are.`] : []),
    ...standingWarnings(pool, whole),
  ];
}
