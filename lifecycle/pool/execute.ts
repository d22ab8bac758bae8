import { restoreDisplaced } from "../drain/replaceFirst.js";
import { updateHealth } from "../health/check.js";
import type { KubeApi } from "../../kube/api.js";
import { abridged, messageOf } from "../../support/log.js";
import { markNode } from "../machine/nodeWrites.js";
import { awaitMovedPods, stuckMoves, withdrawCanary } from "./finish.js";
import { relist } from "../state/inventory.js";
import type { BlockedStep } from "../plan/types.js";
import { openRecord, tidy } from "./prepare.js";
import { LeaseLost } from "../state/record.js";
import { describeBlocked, failsTheRun } from "../plan/guards.js";
import { machinesToRecheck, Rollout } from "./reconcile.js";
import { Preempted, type Run } from "./run.js";
import { noteRolledOut } from "../state/stableTemplate.js";

const CLEANUP_RETRY_MS = 15_000;

/** For the writes that end a run, which must go out although it was stopped. */
export function closingApi({ api, halted }: Run): KubeApi {
  const retryTimeoutMs = halted.aborted ? CLEANUP_RETRY_MS : api.options.retryTimeoutMs;
  return api.with({ signal: new AbortController().signal, retryTimeoutMs });
}

export function hasLostLease({ signal, failures }: Run): boolean {
  return [signal.reason, ...failures].some(
    (error) => error instanceof LeaseLost || (error as Error)?.cause instanceof LeaseLost,
  );
}

/** Carries a verified run out. Resolves to what went wrong, if anything did, once its marks are undone. */
export async function execute(run: Run): Promise<Error | undefined> {
  const rollout = new Rollout(run);
  try {
    await openRecord(run);
    await tidy(run);
    await rollout.converge();
    if (!run.halted.aborted) await awaitMovedPods(run);
    if (!run.halted.aborted) reportBlocked(run, rollout.plan?.blocked ?? []);
    if (!run.halted.aborted && run.purpose !== "delete") await lookOnceMore(run);
  } catch (error) {
    run.fail(error);
  }
  const failure = failureOf(run);
  // The Nodes of a run that was overtaken are no longer its to touch.
  if (failure && !hasLostLease(run)) await backOut(run);
  if (!hasLostLease(run)) await closeDisruptions(run, failure);
  if (!failure && run.purpose === "update") {
    run.record.data.failedCanary = undefined;
    if (!rollout.hasOutdated) noteRolledOut(run);
  }
  if (!failure && rollout.plan?.repairPause) run.log.warn(`Repair is paused, since ${rollout.plan.repairPause}.`);
  await Promise.all(run.background);
  return failure;
}

function reportBlocked(run: Run, blocked: BlockedStep[]): void {
  const fails = (step: BlockedStep) => run.purpose !== "repair" && failsTheRun(step);
  const describe = (steps: BlockedStep[]) =>
    abridged(
      steps.map((step) => describeBlocked(run, step)),
      10,
      "\n",
    );
  const warnings = blocked.filter((step) => !fails(step));
  if (warnings.length > 0) run.log.warn(describe(warnings));
  if (blocked.some(fails)) throw new Error(describe(blocked.filter(fails)));
}

async function backOut(run: Run): Promise<void> {
  const stuck = stuckMoves(run);
  await undoMarks(run);
  if (stuck.length === 0) return;
  await withdrawCanary(run, stuck).catch((error: unknown) => {
    run.log.warn(`Not every evicted pod is back on an old Node: ${messageOf(error)}`);
  });
  if (!hasLostLease(run)) await undoMarks(run);
}

// What stays stored is checked against the pods by whoever reads it next, so a failure here loses nothing.
async function closeDisruptions(run: Run, failure: Error | undefined): Promise<void> {
  const accepted = !failure && run.purpose !== "repair";
  await run.openDisruptions?.close(closingApi(run), { accepted }).catch(() => {});
}

// A machine that a list has shown once counts as gone as soon as one leaves it out.
async function lookOnceMore(run: Run): Promise<void> {
  if (run.roster.all().some(({ entry }) => !entry.listed)) {
    const known = run.roster.all().filter(({ listed, entry }) => listed && !entry.listed);
    await relist(run).catch(() => run.signal.throwIfAborted());
    for (const member of known) member.listed = true;
  }
  await updateHealth(run, machinesToRecheck(run));
}

function failureOf({ failures, signal }: Run): Error | undefined {
  if (failures.length === 1) return failures[0] as Error;
  if (failures.length > 1) return new Error(abridged(failures.map(messageOf), 5, "\n"), { cause: failures[0] });
  if (!signal.aborted) return undefined;
  const reason = signal.reason as Error;
  if (reason instanceof LeaseLost || reason instanceof Preempted) return reason;
  return new Error(`Stopped, since ${messageOf(reason)}. The next run continues from here.`);
}

/** Cordons come first, since a stopped process has only seconds. A machine that may be half deleted keeps its own. */
async function undoMarks(run: Run): Promise<void> {
  const api = closingApi(run);
  const marked = run.roster.all().filter(({ nodeWrite, entry }) => nodeWrite && entry.phase !== "deleting");
  const drained = marked.filter(({ marks }) => marks.draining);
  const others = marked.filter(({ marks }) => !marks.draining);
  try {
    if (run.spec.drain.startReplacementFirst && drained.length > 0) await restoreDisplaced(api, run.owner);
    for (const members of [drained, others]) {
      const writes = members.map((member) => markNode(run, member, {}, { api, reread: true }));
      // None may still be under way when the lease passes to another run.
      await Promise.allSettled(writes);
      await Promise.all(writes);
    }
  } catch (error) {
    run.log.warn(`Cordons and taints could not be undone, so the next run will do it: ${messageOf(error)}`);
  }
}
