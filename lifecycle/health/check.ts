import { formatDuration } from "../../inputs/fields.js";
import type { Health } from "../../providers/contract.js";
import { withDeadline } from "../../support/clock.js";
import { limiter } from "../../support/limiter.js";
import { messageOf } from "../../support/log.js";
import { nodeForHook } from "../model/hooks.js";
import type { Pool } from "../pool/load.js";
import { infoOf, isGone, type TrackedMachine } from "../model/machine.js";
import { judgeNode } from "./conditions.js";

const CHECK_TIMEOUT_MS = 10_000;
const MOST_CHECKS_AT_ONCE = 100;

/** Asks the user's hook, which wraps the provider's check, which wraps the default one. */
export async function checkHealth(pool: Pool, member: TrackedMachine): Promise<Health> {
  if (member.entry.phase !== "serving") {
    return { status: "unknown", reason: member.entry.phase === "starting" ? "Starting" : "Deleting" };
  }
  if (isGone(member, pool.clock.now())) {
    return { status: "unhealthy", reason: "MachineGone", message: "the provider no longer has this machine" };
  }
  const machine = infoOf(pool.owner, member);
  const { provider } = member.source;
  const byDefault = () => Promise.resolve(judgeNode(machine, member.node, pool.spec.health, pool.clock.now()));
  // Under the wrong account a provider would call every machine unhealthy.
  const asksProvider = member.listed && provider.onHealthCheck !== undefined;
  if (!asksProvider && !pool.hooks.onHealthCheck) return byDefault();

  const timedOut = () => new Error(`no answer within ${formatDuration(CHECK_TIMEOUT_MS)}`);
  try {
    const health: Health | undefined = await withDeadline(pool, CHECK_TIMEOUT_MS, timedOut, (signal) => {
      const check = { machine, node: member.node && nodeForHook(member.node), signal };
      const byProvider = () => (asksProvider && provider.onHealthCheck?.(check, byDefault)) || byDefault();
      return pool.hooks.onHealthCheck?.(check, byProvider) ?? byProvider();
    });
    if (!["healthy", "unhealthy", "unknown"].includes(health?.status)) throw new Error("it returned no status");
    return { status: health.status, reason: health.reason, message: health.message };
  } catch (error) {
    pool.signal.throwIfAborted();
    return { status: "unknown", reason: "HealthCheckFailed", message: `the health check failed: ${messageOf(error)}` };
  }
}

export async function updateHealth(pool: Pool, members: TrackedMachine[]): Promise<void> {
  const limit = limiter(MOST_CHECKS_AT_ONCE);
  await Promise.all(members.map((member) => limit(async () => (member.health = await checkHealth(pool, member)))));
}

export function describeHealth({ status, reason, message }: Health): string {
  return [status, message ?? reason].filter(Boolean).join(": ");
}
