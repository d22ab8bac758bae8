import { randomUUID } from "node:crypto";
import { ProviderError } from "../builtIn.js";
import { pollUntil } from "../cloud/waiting.js";
import type { Health, HealthCheck } from "../contract.js";
import { type ComputeApi, PACE } from "./api.js";
import { addressOf, type GcpMachine, type Instance, instancesOf, isSpot, stateOf, target } from "./instances.js";
import { complete } from "./operations.js";

/** Compute Engine has no status checks, only an instance's status. The Node tells the rest. */
export async function checkHealth(
  api: ComputeApi,
  { machine, signal }: HealthCheck,
  next: () => Promise<Health>,
): Promise<Health> {
  const health = await next();
  // A large healthy pool would otherwise spend its read quota on what the list has just reported.
  if (machine.state === "running" && health.status === "healthy") return health;
  let instance: Instance | undefined;
  try {
    [instance] = await instancesOf(api, { action: `read ${machine.name}`, signal }, machine);
  } catch (error) {
    if (!(error instanceof ProviderError)) throw error;
    return { status: "unknown", reason: "CloudUnreachable", message: error.message };
  }
  if (instance && stateOf(instance) === "stopped") {
    const reason = isSpot(instance.scheduling) ? "SpotInstanceStopped" : "InstanceStopped";
    return { status: "unhealthy", reason, message: statusOf(instance) };
  }
  // Google's repair often ends within minutes, so the Node's own grace period decides when to stop waiting for it.
  if (instance?.status !== "REPAIRING" || health.status === "healthy") return health;
  return { status: health.status, reason: "InstanceRepairing", message: statusOf(instance) };
}

function statusOf({ status, statusMessage }: Instance): string {
  return `the instance is ${status}${statusMessage ? `: ${statusMessage}` : ""}`;
}

export function drifted({ stopsAt }: GcpMachine): string | undefined {
  return stopsAt && `host maintenance will stop it from ${stopsAt}`;
}

const RESTARTS: Record<string, "reset" | "start" | "resume" | undefined> = {
  RUNNING: "reset",
  STOPPED: "start",
  TERMINATED: "start",
  SUSPENDED: "resume",
};

export async function restart(api: ComputeApi, machine: GcpMachine, signal: AbortSignal): Promise<void> {
  const task = { action: `restart ${machine.name}`, signal };
  const atRest = async () => {
    const [instance] = await instancesOf(api, task, machine);
    if (!instance) throw new ProviderError(`Cannot ${task.action}: the instance is gone`, "NotFound");
    const verb = RESTARTS[instance.status ?? ""];
    if (verb) return { verb, address: addressOf(instance) };
    // An instance that is stopping soon stops, but a repair by Google can take any time.
    if (stateOf(instance) === "stopped") return undefined;
    throw new ProviderError(`Cannot ${task.action}: ${statusOf(instance)}`, "NotReady");
  };
  const { verb, address } = await pollUntil(atRest, PACE, signal);
  const parameters = { ...target(api, address), requestId: randomUUID() };
  await complete(api, task, await api.call(task, (compute, options) => compute.instances[verb](parameters, options)));
}
