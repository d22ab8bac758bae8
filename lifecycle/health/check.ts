import { formatDuration } from "../../inputs/fields.js";
import type { Health } from "../../providers/contract.js";
import { withDeadline } from "../../support/clock.js";
import { limiter } from "../../support/concurrency.js";
import { messageOf } from "../../support/log.js";
import type { PoolRequest } from "../model/config.js";
import { nodeForHook } from "../model/hooks.js";
import { infoOf, isGone, type TrackedMachine } from "../model/machine.js";
import type { HealthSpec } from "../model/spec.js";
import { badConditions, judgeNode } from "./conditions.js";

const CHECK_TIMEOUT_MS = 10_000;
const MOST_CHECKS_AT_ONCE = 100;

/** Asks the user's hook, which wraps the provider's check, which wraps the default one. */
export async function checkHealth({ config, services }: PoolRequest, tracked: TrackedMachine): Promise<Health> {
  const { owner, spec, hooks } = config;
  const { clock } = services;
  const { observed } = tracked;
  if (isGone(tracked, clock.now())) {
    return { status: "unhealthy", reason: "MachineGone", message: "the provider no longer has this machine" };
  }
  const machine = infoOf(owner, tracked);
  const { provider } = observed.via;
  const byDefault = () => Promise.resolve(judgeNode(machine, observed.node, spec.health, clock.now()));
  // Under the wrong account a provider would call every machine unhealthy.
  const asksProvider = observed.listed && provider.onHealthCheck !== undefined;
  if (!asksProvider && !hooks.onHealthCheck) return byDefault();

  const timedOut = () => new Error(`timed out after ${formatDuration(CHECK_TIMEOUT_MS)}`);
  try {
    const health: Health | undefined = await withDeadline(services, CHECK_TIMEOUT_MS, timedOut, (signal) => {
      const check = { machine, node: observed.node && nodeForHook(observed.node), signal };
      const byProvider = () => (asksProvider && provider.onHealthCheck?.(check, byDefault)) || byDefault();
      return hooks.onHealthCheck?.(check, byProvider) ?? byProvider();
    });
    if (!["healthy", "unhealthy", "unknown"].includes(health?.status)) throw new Error("it returned no status");
    return { status: health.status, reason: health.reason, message: health.message };
  } catch (error) {
    services.signal.throwIfAborted();
    return { status: "unknown", reason: "HealthCheckFailed", message: `the health check failed: ${messageOf(error)}` };
  }
}

export async function noteHealth(request: PoolRequest, machine: TrackedMachine): Promise<void> {
  const { observed } = machine;
  const hasBadCondition = badConditions(observed.node, request.config.spec.health).length > 0;
  observed.health = await checkHealth(request, machine);
  observed.overrulesConditions = hasBadCondition && observed.health.status === "healthy";
}

export async function updateHealth(request: PoolRequest, machines: TrackedMachine[]): Promise<void> {
  const limit = limiter(MOST_CHECKS_AT_ONCE);
  const update = async (machine: TrackedMachine) => {
    const { phase } = machine.stored;
    if (phase === "serving") await noteHealth(request, machine);
    else machine.observed.health = { status: "unknown", reason: phase === "starting" ? "Starting" : "Deleting" };
  };
  await Promise.all(machines.map((machine) => limit(() => update(machine))));
}

/** The idle machines that are unhealthy or have a bad condition. */
export function machinesToRecheck(machines: TrackedMachine[], spec: HealthSpec): TrackedMachine[] {
  return machines
    .filter(({ stored, activity }) => !activity.action && stored.phase === "serving")
    .filter(({ observed: { node, health } }) => health.status === "unhealthy" || badConditions(node, spec).length > 0);
}
