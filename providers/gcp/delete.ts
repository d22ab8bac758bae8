import { randomUUID } from "node:crypto";
import { lostItsTags, TAG } from "../cloud/tags.js";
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
  const instances = await instancesOf(api, task, machine);
  if (instances.length === 0) await requireAbsent(api, task, machine);
  for (const instance of instances) await deleteInstance(api, task, instance);
}

async function requireAbsent(api: ComputeApi, task: Task, { name, providerId, instanceId }: GcpMachine): Promise<void> {
  const zone = providerId?.split("/").at(-2);
  const instance = zone ? await getInstance(api, task, { zone, name }) : undefined;
  if (instance && !instance.labels?.[TAG.owner] && (!instanceId || instance.id === instanceId))
    throw lostItsTags(`Instance ${name}`);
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
