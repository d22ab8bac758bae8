// What a run that failed or was stopped undoes.
import type { KubeApi } from "../../kube/api.js";
import { messageOf } from "../../support/log.js";
import { displacesPods } from "../drain/replaceFirst.js";
import { handBackPods } from "../machine/cordonAndDrain.js";
import { markNode } from "../machine/node.js";
import type { Run } from "../machine/rolloutState.js";
import { LeaseLost } from "../state/record.js";
import { stuckMoves, withdrawCanary } from "./returnPods.js";
import { recallStrayPods, strayMoves } from "./strayPods.js";

const CLEANUP_RETRY_MS = 15_000;

type Ending = Pick<Run, "services" | "rollout">;

/** For the writes that end a run, which must go out although it was stopped. */
export function closingApi({ services: { api }, rollout }: Ending): KubeApi {
  const retryTimeoutMs = rollout.halted.aborted ? CLEANUP_RETRY_MS : api.options.retryTimeoutMs;
  return api.with({ signal: new AbortController().signal, retryTimeoutMs });
}

export function hasLostLease({ services, rollout }: Ending): boolean {
  return [services.signal.reason, ...rollout.failures].some(
    (error) => error instanceof LeaseLost || (error as Error)?.cause instanceof LeaseLost,
  );
}

export async function backOut(run: Run): Promise<void> {
  const { api, log, signal } = run.services;
  const stuck = stuckMoves(run);
  const recalls = strayMoves(run).length > 0;
  const warn = (error: unknown) => log.warn(`Not every evicted pod is back on an old Node: ${messageOf(error)}`);
  const warnOfCordons = (error: unknown) =>
    log.warn(`Cordons and taints could not be undone, so the next run will do it: ${messageOf(error)}`);
  try {
    await uncordonAndUntaint(run, closingApi(run)).catch((error: unknown) => {
      // Pods can be sent back only to open Nodes, which is worth a longer wait for the API server.
      if (signal.aborted || !(recalls || stuck.length > 0)) throw error;
      return uncordonAndUntaint(run, api);
    });
  } catch (error) {
    return warnOfCordons(error);
  }
  if (!recalls && stuck.length === 0) return;
  if (stuck.length > 0) await withdrawCanary(run, stuck).catch(warn);
  if (!hasLostLease(run)) await recallStrayPods(run).catch(warn);
  if (!hasLostLease(run)) await uncordonAndUntaint(run, closingApi(run)).catch(warnOfCordons);
}

/** Cordons come first, since a stopped process has only seconds. A machine that may be half deleted keeps its own. */
async function uncordonAndUntaint(run: Run, api: KubeApi): Promise<void> {
  const marked = run.state.machines
    .withForeign()
    .filter(({ stored, activity }) => activity.nodeWrite && stored.phase !== "deleting");
  const drained = marked.filter(({ activity }) => activity.marks.draining);
  const others = marked.filter(({ activity }) => !activity.marks.draining);
  const handedBack = Promise.allSettled(displacesPods(run.config.spec.drain) ? [handBackPods(run, api)] : []);
  try {
    for (const machines of [drained, others]) {
      const writes = machines.map((machine) => markNode(run, machine, {}, { api, reread: true }));
      // None may still be under way when the lease passes to another run.
      await Promise.allSettled(writes);
      await Promise.all(writes);
    }
  } finally {
    await handedBack;
  }
}
