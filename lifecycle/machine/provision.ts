import { messageOf } from "../../support/log.js";
import { isReady } from "../health/conditions.js";
import { approveNewMachine } from "../join/servingCertificates.js";
import { hostOf, type TrackedMachine } from "../model/machine.js";
import { observe } from "../plan/observe.js";
import type { Run } from "../pool/run.js";
import { lookFor } from "../state/inventory.js";
import { callHook } from "./callHook.js";
import { clearNode } from "./cordonAndDrain.js";
import { mayRunPods } from "./delete.js";
import { Launch } from "./launch.js";
import { admitNode, awaitSteady, requireHealth } from "./registration.js";
import { recordEvent, setStatus, step } from "./steps.js";
import { forgetMachine, terminateMachine } from "./termination.js";

/** Takes a machine from its name in the record to a Node that serves. It also resumes one that a dead run began. */
export async function provisionMachine(run: Run, member: TrackedMachine): Promise<void> {
  const { clock, spec, startsHalted: signal } = run;
  const { name, entry } = member;
  // No pod could start on a Node that has been waiting for a run to admit it, so its time begins now.
  const resumedAt = isReady(member.node) ? clock.now() : -Infinity;
  const deadline = () => Math.max(entry.requestedAt, resumedAt) + spec.rollout.joinTimeout;
  const launch = new Launch(run, member);
  try {
    setStatus(run, member, `creating ${name}`);
    if (!member.node) await step(member, "create", signal, () => launch.complete());
    setStatus(run, member, `waiting for ${name} to join`);
    await step(member, "join", signal, async () => {
      try {
        await admitNode(run, member, deadline());
        // A DaemonSet that scrapes the kubelet may not be Ready without the certificate.
        if (spec.kubelet?.approveServingCertificates) await approveNewMachine(run, member, signal);
        await awaitSteady(run, member, deadline(), signal);
      } catch (error) {
        throw clock.now() < deadline() || isReady(member.node) ? error : await launch.withConsole(error);
      }
      await requireHealth(run, member, signal);
    });
    await callHook(run, member, "afterJoin", signal);
  } catch (error) {
    // A machine that is still coming up is kept for the next run.
    signal.throwIfAborted();
    if (run.halted.aborted && member.fresh && !entry.attempt) return forgetMachine(run, member);
    // One that an earlier run began has had less than its share of our patience, so its time-out proves nothing.
    if (member.fresh || clock.now() < deadline()) run.fail(error);
    else run.log.warn(`${name}, requested by an earlier run, did not join in time and is replaced.`);
    recordEvent(run, member, "JoinFailed", messageOf(error), "Warning");
    return cleanUp(run, member, launch).catch((cause: unknown) => {
      run.signal.throwIfAborted();
      run.log.warn(`${name} could not be cleaned up, so the next run will do it: ${messageOf(cause)}`);
      run.fail(error);
    });
  }
  Object.assign(entry, { phase: "serving", version: undefined, attempt: undefined });
  // One of an older template is resumed too, where something keeps it from being removed.
  run.canaryPassed ||= !observe(run, { ...member, busy: undefined }).outdated;
  recordEvent(run, member, "Joined", `Joined pool ${run.name} at revision ${entry.revision}.`);
  await Promise.all([run.record.save(run.api), run.tokens.revoke(run.api, name)]);
}

async function cleanUp(run: Run, member: TrackedMachine, { promise, unanswered }: Launch): Promise<void> {
  // The planner must not count on it any longer.
  member.busy = "delete";
  setStatus(run, member, `cleaning up ${member.name}`);
  const mayHaveRunPods = member.node ? mayRunPods(run, member.node) : !!hostOf(member);
  if (mayHaveRunPods && !(await clearNode(run, member, run.signal))) return;
  if (unanswered && !promise) await lookFor(run, member);
  if (promise || member.listed || member.node) return terminateMachine(run, member, promise);
  if (!unanswered || run.template.traits.names) return forgetMachine(run, member);
  // The create may have gone through although it failed for us, and lists lag. The next run looks again.
  Object.assign(member.entry, { phase: "deleting", requestedAt: run.clock.now() });
  await Promise.all([run.record.save(run.api), run.tokens.revoke(run.api, member.name)]);
}
