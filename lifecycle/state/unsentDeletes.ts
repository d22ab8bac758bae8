// A delete that was refused, or stopped before it was sent, leaves a machine that works on.
import { isReady } from "../../kube/nodes.js";
import { sleep } from "../../support/clock.js";
import { abridged } from "../../support/log.js";
import { keepsLocalData } from "../model/config.js";
import { hostOf, isAdopted, setPhase, type TrackedMachine } from "../model/machine.js";
import { relist } from "./inventory.js";
import { learnLocalVolumes, type Pool } from "./poolState.js";

// Longer than a list lags, and than Kubernetes takes to notice a dead Node.
export const GONE_SHOWS_MS = 60_000;

const isWorking = ({ observed: { listed, info, node } }: TrackedMachine) =>
  listed && info?.state === "running" && !!node && isReady(node);

/** A local volume forbids finishing such a delete, so the machine counts as serving again. */
export async function takeBackDeletes({ config, state }: Pool): Promise<void> {
  const working = state.machines
    .all()
    .filter((machine) => machine.stored.phase === "deleting" && isWorking(machine) && !isAdopted(machine));
  if (working.length === 0 || !keepsLocalData(config)) return;
  const volumes = await learnLocalVolumes(state, working);
  for (const machine of working.filter((machine) => volumes.claimsOn(hostOf(machine)).length > 0)) {
    setPhase(machine, "serving");
    machine.activity.isTakenBack = true;
  }
}

/** The delete may have gone out just before its run was killed, and not show yet. */
export async function confirmTakenBack(pool: Pool): Promise<void> {
  const { clock, log, signal } = pool.services;
  const machines = pool.state.machines.all().filter(({ activity }) => activity.isTakenBack);
  if (machines.length === 0) return;
  log.progress(`making sure that no delete is under way for ${abridged(machines.map(({ name }) => name))}`);
  await sleep(clock, GONE_SHOWS_MS, signal);
  await relist(pool);
  for (const machine of machines) if (!isWorking(machine)) setPhase(machine, "deleting");
}
