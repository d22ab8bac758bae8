import { randomUUID } from "node:crypto";
import { pollUntil } from "../cloud/waiting.js";
import { type ComputeApi, PACE, type Task } from "./api.js";
import { hasCode, unlessNotFound } from "./errors.js";
import {
  type Address,
  addressOf,
  type GcpMachine,
  getInstance,
  type Instance,
  instancesOf,
  target,
} from "./instances.js";
import { complete, ended, operationsOn } from "./operations.js";

export async function deleteMachine(api: ComputeApi, machine: GcpMachine, signal: AbortSignal): Promise<void> {
  const task = { action: `delete ${machine.name}`, signal };
  const zone = machine.placement?.zone;
  // No list has shown it, so its insert may be under way and would bring it up after we had found nothing.
  if (zone && !machine.providerId) await outlast(api, task, { zone, name: machine.name }, "insert");
  for (const instance of await instancesOf(api, task, machine)) await deleteInstance(api, task, instance);
}

/** Resolves once this very instance is gone. */
export async function deleteInstance(api: ComputeApi, task: Task, instance: Instance): Promise<void> {
  const address = addressOf(instance);
  const probe = async () => {
    const current = await getInstance(api, task, address);
    if (!current || current.id !== instance.id) return true;
    // Google answers a second delete as if it were throttling, and refuses one during the insert.
    if (current.status !== "RUNNING" && (await outlast(api, task, address, "insert", "delete"))) return undefined;
    const parameters = { ...target(api, address), requestId: randomUUID() };
    try {
      const operation = await api.call(task, (compute, options) => compute.instances.delete(parameters, options));
      await complete(api, task, operation);
    } catch (error) {
      if (!hasCode(error, "NotReady")) unlessNotFound(error);
    }
    return undefined;
  };
  await pollUntil(probe, PACE, task.signal);
}

/** Waits for the operations under way, however they end. Says whether there was one. */
async function outlast(api: ComputeApi, task: Task, address: Address, ...types: string[]): Promise<boolean> {
  const underWay = (await operationsOn(api, task, address, ...types)).filter(({ status }) => status !== "DONE");
  for (const operation of underWay) await ended(api, task, operation);
  return underWay.length > 0;
}
