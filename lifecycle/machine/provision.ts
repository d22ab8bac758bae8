import { uidOf } from "../../kube/kinds.js";
import { isReady, isReporting } from "../../kube/nodes.js";
import type { ProviderTraits } from "../../providers/contract.js";
import { messageOf } from "../../support/log.js";
import { approveNewMachine } from "../join/servingCertificates.js";
import type { PoolConfig, PoolServices } from "../model/config.js";
import {
  isMaintained,
  type MachineRecord,
  mayRunPods,
  setPhase,
  type TrackedMachine,
  trackMachine,
} from "../model/machine.js";
import { whyOutdated } from "../plan/classify.js";
import { lookFor } from "../state/inventory.js";
import { approvalScope, freeNames, planTarget } from "../state/poolState.js";
import { drainLeftovers } from "./cordonAndDrain.js";
import { forgetMachine, terminateMachine } from "./delete.js";
import { awaitInitialized, isKeptCanary, requireHealth } from "./initialization.js";
import { Launch } from "./launch.js";
import { patchNewMachine } from "./patch.js";
import { admitNode } from "./registration.js";
import type { Run } from "./rolloutState.js";
import { callHook, recordEvent, runStep, setStatus, StepFailure, unlessSuspended } from "./steps.js";

const SUFFIX_LENGTH = 5;
const OWNER_LENGTH = 6;

/** A DNS label that every cloud accepts: the pool's name, made plain, and a random ending. */
export function newMachineName(
  { name, owner }: Pick<PoolConfig, "name" | "owner">,
  { maxNameLength = 63, uniqueNamePrefix }: ProviderTraits,
  randomText: PoolServices["randomText"],
): string {
  const ending = `${uniqueNamePrefix ? `-${owner.slice(0, OWNER_LENGTH)}` : ""}-${randomText(SUFFIX_LENGTH)}`;
  const room = Math.min(maxNameLength, 63) - ending.length;
  const plain = name
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^[^a-z]+/, "");
  const prefix = (plain || "node").slice(0, Math.max(1, room)).replace(/-+$/, "");
  return prefix + ending;
}

/** Names and places a new machine. Nothing is stored or sent yet. */
export function addMachine({ config, services, state, rollout: { placer } }: Run): TrackedMachine {
  const { machines, template, current, record } = state;
  let name = freeNames(state)?.[0];
  while (name === undefined || machines.get(name)) name = newMachineName(config, template.traits, services.randomText);
  const requestedAt = services.clock.now();
  const placement = placer.choose(requestedAt);
  if (!placement) throw new Error(`Cannot create another machine: ${placer.describeRefusals()}`);
  const stored: MachineRecord = {
    phase: "starting",
    revision: template.revision,
    source: current.id,
    scope: current.scope,
    version: config.spec.version,
    requestedAt,
    placement,
    staged: config.buildsStable ? undefined : record.data.rollingOut,
  };
  const machine = trackMachine(name, stored, current);
  machine.activity.isNew = true;
  // A host that someone has just joined by hand fails the preflight, and its Node must not be cleaned up for that.
  const namesake = state.nodes.get(name);
  if (namesake && isReporting(namesake)) machine.activity.earlierNode = uidOf(namesake);
  return machines.add(machine);
}

/** Launch, registration and initialization. It also resumes a machine that an interrupted run requested. */
export async function provisionMachine(run: Run, machine: TrackedMachine): Promise<void> {
  const { config, services, state, rollout } = run;
  const { api, clock, log } = services;
  const { name, stored, observed, activity } = machine;
  const signal = rollout.startsHalted;
  // No pod could start on a Node that has been waiting for a run to admit it, so its time begins now.
  let resumedAt = isReady(observed.node) ? clock.now() : -Infinity;
  const deadline = () => Math.max(stored.requestedAt, resumedAt, rollout.resumedAt()) + config.spec.rollout.joinTimeout;
  // A repair from the stable template does not put the target through the canary's checks.
  const isOfTarget = isKeptCanary(run, machine);
  if (isOfTarget) stored.unproven = true;
  const launch = new Launch(run, machine);
  try {
    setStatus(rollout, machine, `creating ${name}`);
    // Only a watch that is there first can tell that the pods of a host's earlier Node have started again.
    if (state.template.traits.names) await state.workloads();
    if (!observed.node) await runStep(machine, "create", signal, () => launch.complete());
    setStatus(rollout, machine, `waiting for ${name} to join`);
    const join = async () => {
      try {
        if (config.spec.patch && (await patchNewMachine(run, machine, deadline(), signal))) resumedAt = clock.now();
        await admitNode(run, machine, deadline(), signal);
        // A DaemonSet that scrapes the kubelet may not be Ready without the certificate.
        if (config.spec.kubelet?.approveServingCertificates)
          await approveNewMachine(approvalScope(run), observed, signal);
        await awaitInitialized(run, machine, deadline(), signal);
      } catch (error) {
        throw clock.now() < deadline() || isReady(observed.node) ? error : await launch.withConsole(error);
      }
      await requireHealth(run, machine, signal);
    };
    await runStep(machine, "join", signal, () => unlessSuspended(rollout, signal, join));
    await callHook(run, machine, "afterJoin", signal);
  } catch (error) {
    // A machine that is still starting is kept for the next run.
    signal.throwIfAborted();
    if (rollout.halted.aborted && activity.isNew && !stored.attempt) return forgetMachine(run, machine);
    if (error instanceof StepFailure && error.isOfApi && error.step === "join") throw error;
    // One that an earlier run requested was not watched for all of its time, and may have fallen ill since.
    const isExcused =
      !activity.isNew && (isOfTarget || clock.now() >= deadline() || observed.health.status === "unhealthy");
    if (!isExcused) rollout.fail(error);
    recordEvent(run, machine, "JoinFailed", messageOf(error), "Warning");
    await cleanUp(run, machine, launch).catch((cause: unknown) => {
      services.signal.throwIfAborted();
      log.warn(`${name} could not be cleaned up, so the next run will do it: ${messageOf(cause)}`);
      rollout.fail(error);
    });
    const isKept = state.machines.get(name) === machine && stored.phase === "starting";
    // A Ready one that has to stay, as for a local volume, would be resumed again and again.
    if (isKept && isReady(observed.node)) rollout.fail(error);
    if (isExcused && !isKept)
      log.warn(`${name}, requested by an earlier run, is replaced: ${messageOf((error as Error).cause ?? error)}`);
    return;
  }
  // First, since after a kill only a machine that is still starting is sure to be come back to.
  await state.tokens.revoke(api, name);
  setPhase(machine, "serving");
  if (isOfTarget) stored.unproven = "serves";
  // One of an older template is resumed too, where something keeps it from being deleted.
  rollout.canaryPassed ||= !whyOutdated(planTarget(run), machine);
  recordEvent(run, machine, "Joined", `Joined pool ${config.name} at revision ${stored.revision}.`);
  await state.record.save(api);
}

async function cleanUp(run: Run, machine: TrackedMachine, { promise, unanswered }: Launch): Promise<void> {
  const { api, clock, signal } = run.services;
  const { record, tokens, template } = run.state;
  const { name, stored, observed, activity } = machine;
  if (isMaintained(observed.node)) return;
  // The planner must not count on it any longer.
  activity.action = "delete";
  setStatus(run.rollout, machine, `cleaning up ${name}`);
  await run.state.machines.fetchNode(api, machine);
  if (mayRunPods(template.traits, machine) && !(await drainLeftovers(run, machine, signal))) return;
  if (unanswered && !promise) await lookFor(run, machine);
  if (promise || observed.listed || observed.node) return terminateMachine(run, machine, { promise });
  if (!unanswered || template.traits.names) return forgetMachine(run, machine);
  // The create may have gone through although it failed for us, and lists lag. The next run looks again.
  setPhase(machine, "deleting");
  stored.requestedAt = clock.now();
  await Promise.all([record.save(api), tokens.revoke(api, name)]);
}
