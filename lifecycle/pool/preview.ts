import type { V1Pod } from "@kubernetes/client-node";
import { explainRefusal } from "../drain/budgets.js";
import { singleReplicaDeployment } from "../drain/displace.js";
import { drainFacts } from "../drain/drain.js";
import { judgePod } from "../drain/podRules.js";
import { Workloads } from "../drain/workloads.js";
import { isReady } from "../health/conditions.js";
import { keyOf, nameOf } from "../kube/kinds.js";
import { lazily } from "../lazily.js";
import { abridged, plural } from "../log.js";
import { nodePatch, taintKey } from "../machine/nodeState.js";
import { declaredFor } from "../machine/nodeWrites.js";
import { budgetsConfinedTo, forgetsReadiness } from "../upgrade/readinessGaps.js";
import { isOverruled, type Member } from "./member.js";
import { versionOf } from "./observe.js";
import type { Plan, Step } from "./plan.js";
import type { Pool } from "./pool.js";
import { describeOverruled, firstPlan, hasWork, staleTokens } from "./prepare.js";
import { minorsAhead } from "./versions.js";

const MOST_MACHINES_LISTED = 20;
const MOST_WARNINGS = 10;

export interface Preview {
  /** Whether `up` has anything to do. */
  needsUpdate: boolean;
  /** What will happen, a line each. */
  lines: string[];
  /** What may keep it from happening. */
  warnings: string[];
}

/** What `up` would do to the pool, and what would stand in its way. It writes nothing. */
export async function previewPool(pool: Pool): Promise<Preview> {
  const plan = firstPlan(pool);
  const members = pool.roster.all();
  const edited = members.filter((member) => needsNodeEdit(pool, member));
  const overruled = members.filter(isOverruled);
  const workloads = lazily(() => Workloads.read(pool.api, { watch: false }));
  const { moving, blockers } = await forecastDrains(pool, plan, workloads);
  const lines = [
    ...describeSteps(plan, moving),
    ...(edited.length > 0 ? [`update the labels, annotations or taints of ${plural(edited.length, "Node")}`] : []),
  ];
  const warnings = [
    ...(blockers.length > 0 ? [`A drain would wait on:\n  ${abridged(blockers, MOST_WARNINGS, "\n  ")}`] : []),
    ...(plan.repairHold ? [`Repair holds off, since ${plan.repairHold}.`] : []),
    ...(overruled.length > 0 ? [`${describeOverruled(overruled)} They are left as they are.`] : []),
    ...noExecuteWarnings(pool, edited),
    ...(await kubeletRestartWarnings(pool, plan, workloads)),
  ];
  const needsUpdate = hasWork(plan) || edited.length > 0 || staleTokens(pool).length > 0;
  return { needsUpdate, lines: needsUpdate ? lines : [], warnings };
}

function needsNodeEdit(pool: Pool, { node, entry, name }: Member): boolean {
  return !!node && entry.phase === "serving" && !!nodePatch(node, {}, declaredFor(pool, name));
}

const VERBS = { resume: "wait for", restart: "restart", upgrade: "upgrade", retire: "remove" };

function describeSteps({ intents, missing, heldBack }: Plan, moving: Map<string, V1Pod[]>): string[] {
  const replaced = new Set(intents.filter(({ action }) => action === "retire").slice(0, missing));
  const rows = intents.map((step) => {
    return { ...step, verb: replaced.has(step) ? "replace" : VERBS[step.action], pods: moving.get(step.name) ?? [] };
  });
  return [
    ...(rows.length <= MOST_MACHINES_LISTED ? rows.flatMap(listRow) : summariseRows(rows)),
    ...(missing > replaced.size ? [`create ${plural(missing - replaced.size, "machine")}`] : []),
    ...(heldBack.length > 0 ? [`hold back ${abridged(heldBack)}`] : []),
  ];
}

type Row = Step & { verb: string; pods: V1Pod[] };

function listRow({ verb, name, reason, pods }: Row): string[] {
  const moves = pods.length > 0 ? [`  moves ${plural(pods.length, "pod")}: ${abridged(pods.map(keyOf))}`] : [];
  return [`${verb} ${name}: ${reason}`, ...moves];
}

function summariseRows(rows: Row[]): string[] {
  // How long each has been sick would make a group of every machine.
  const groups = Map.groupBy(rows, ({ verb, reason }) => `${verb}\n${reason.replace(/ for \w+$/, "")}`);
  return [...groups].map(([key, group]) => {
    const names = group.map(({ name }) => name);
    const pods = plural(group.flatMap((row) => row.pods).length, "pod");
    return `${key.replace("\n", ` ${plural(names.length, "machine")} (${abridged(names, 3)}): `)}; moves ${pods}`;
  });
}

async function forecastDrains(
  pool: Pool,
  plan: Plan,
  read: () => Promise<Workloads>,
): Promise<{ moving: Map<string, V1Pod[]>; blockers: string[] }> {
  const moving = new Map<string, V1Pod[]>();
  const blockers: string[] = [];
  const drained = plan.intents.flatMap((step) => {
    const member = pool.roster.get(step.name);
    return member && isDrainedFor(pool, member, step) ? [member] : [];
  });
  if (drained.length === 0) return { moving, blockers };

  const { api, spec, clock } = pool;
  const workloads = await read();
  for (const { name, node } of drained) {
    const pods = workloads.podsOn(nameOf(node ?? {}));
    await workloads.learnDaemonSets(pods);
    const facts = drainFacts(node, spec.drain, workloads, clock.now());
    const evicted: V1Pod[] = [];
    for (const pod of pods) {
      const verdict = judgePod(pod, facts);
      if (verdict.action === "skip") continue;
      if (verdict.action === "evict") evicted.push(pod);
      const budgets = workloads.budgetsOf(pod);
      const reason = verdict.action === "evict" ? explainRefusal(pod, budgets) : verdict.reason;
      const mayDisplace = spec.drain.startReplacementFirst && verdict.action === "evict" && budgets.length === 1;
      if (!reason || (mayDisplace && (await singleReplicaDeployment(api, pod)))) continue;
      blockers.push(`${keyOf(pod)} on ${name}: ${reason}`);
    }
    moving.set(name, evicted);
  }
  return { moving, blockers };
}

function isDrainedFor({ spec }: Pool, { node, listed }: Member, { action }: Step): boolean {
  if (action === "upgrade") return minorsAhead(spec.version, versionOf(node) ?? "") !== 0;
  return action === "restart" ? isReady(node) : action === "retire" && !!node && listed;
}

function noExecuteWarnings({ spec }: Pool, edited: Member[]): string[] {
  const lacks = (key: string) =>
    edited.some(({ node }) => !node?.spec?.taints?.some((taint) => taintKey(taint) === key));
  return spec.taints
    .filter((taint) => taint.effect === "NoExecute" && lacks(taintKey(taint)))
    .map(({ key }) => `The NoExecute taint ${key} makes Kubernetes remove pods at once, whatever their budgets say.`);
}

async function kubeletRestartWarnings(pool: Pool, plan: Plan, read: () => Promise<Workloads>): Promise<string[]> {
  const undrained = plan.intents.flatMap((step) => {
    const member = step.action === "upgrade" ? pool.roster.get(step.name) : undefined;
    return member?.node && !isDrainedFor(pool, member, step) ? [nameOf(member.node)] : [];
  });
  if (undrained.length === 0 || !forgetsReadiness(pool.spec.version)) return [];
  const confined = budgetsConfinedTo(await read(), undrained);
  if (confined.length === 0) return [];
  return [
    `A kubelet before 1.35 may report pods with a readiness probe as not Ready for a moment when it restarts, and ` +
      `these budgets have Ready pods on one node only: ${abridged(confined, MOST_WARNINGS)}. Spread them first.`,
  ];
}
