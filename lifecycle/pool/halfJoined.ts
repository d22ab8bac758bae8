// Machines whose join an interrupted run did not finish, although their Nodes already take pods.
import { nameOf } from "../../kube/kinds.js";
import { isReady } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { isDaemon, isFinished } from "../drain/podRules.js";
import { checkHealth, noteHealth } from "../health/check.js";
import { mayReconnect } from "../machine/reconnect.js";
import { setPhase, type TrackedMachine } from "../model/machine.js";
import { wasAdmitted } from "../model/nodeState.js";
import type { Pool } from "../state/poolState.js";

const POLL_MS = 1000;

/**
 * A machine that an interrupted run had let take pods, and that is now unhealthy, would fail its join and be drained
 * with no replacement. Unless it may be a canary, it counts as joined, so that it is repaired like any other.
 */
export async function leaveToRepair(pool: Pool, machine: TrackedMachine): Promise<void> {
  const { stored, observed } = machine;
  if (stored.phase !== "starting" || stored.staged || !observed.node) return;
  if (!wasAdmitted(observed.node) || !isReady(observed.node)) return;
  const health = await checkHealth(pool, machine);
  if (health.status !== "unhealthy") return;
  setPhase(machine, "serving");
  stored.unproven = true;
  observed.health = health;
}

/** One that is cut off along with others would be deleted for not having joined in time, so it is waited for. */
export async function awaitCutOffMachines(pool: Pool): Promise<void> {
  const { clock, log, signal } = pool.services;
  const startedAt = clock.now();
  const isCutOff = (machine: TrackedMachine, since: number) =>
    machine.stored.phase === "starting" && mayReconnect(pool, machine, since);
  const candidates = pool.state.machines.all().filter((machine) => isCutOff(machine, startedAt));
  if (candidates.length === 0) return;
  const workloads = await pool.state.workloads();
  // Nodes that boot together are NotReady together too.
  const machines = candidates.filter(({ observed: { node } }) =>
    workloads.podsOn(nameOf(node ?? {})).some((pod) => !isDaemon(pod) && !isFinished(pod)),
  );
  for (let awaited; (awaited = machines.filter((machine) => isCutOff(machine, startedAt))).length > 0;) {
    log.progress(`waiting for ${abridged(awaited.map(({ name }) => name))} to reconnect`);
    await sleep(clock, POLL_MS, signal);
  }
  // While the outage lasts, repair's limits decide.
  for (const machine of machines.filter((machine) => !machine.stored.staged && isCutOff(machine, clock.now()))) {
    setPhase(machine, "serving");
    machine.stored.unproven = true;
    await noteHealth(pool, machine);
  }
}
