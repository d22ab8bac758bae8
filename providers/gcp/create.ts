import { createHash, randomUUID } from "node:crypto";
import { ProviderError } from "../builtIn.js";
import { memoisedWait, pollUntil } from "../cloud/waiting.js";
import type { MachinePromise, MachineRequest } from "../contract.js";
import { type ComputeApi, PACE, type Task } from "./api.js";
import type { Blueprint } from "./blueprint.js";
import { deleteInstance } from "./delete.js";
import { faultOfOperation, hasCode } from "./errors.js";
import { instanceBody } from "./instanceBody.js";
import {
  type Address,
  addressOf,
  getInstance,
  type Instance,
  instancesOf,
  isOwnedBy,
  isSpot,
  machineOf,
  stateOf,
} from "./instances.js";
import { complete, ended, type Operation, operationsOn } from "./operations.js";

/** An instance that was asked for, in this run or an earlier one. */
interface Launch {
  address: Address;
  spot: boolean;
  instanceId?: string | null;
  /** Its insert operation, if that may still report an error. */
  operation?: Operation;
}

export async function beginCreate(
  api: ComputeApi,
  blueprint: () => Promise<Blueprint>,
  request: MachineRequest,
  signal: AbortSignal,
): Promise<MachinePromise> {
  const { name, owner, join } = request;
  const creating = (signal: AbortSignal): Task => ({ action: `create ${name}`, signal, join });
  const start = async (task: Task) => {
    // Names are unique only within a zone, so Google would allow a duplicate of one in another zone.
    const [existing] = await instancesOf(api, task, { ...request, state: "unknown" });
    return existing ? adopt(api, task, existing) : insert(api, task, await blueprint(), request);
  };
  let launch = await start(creating(signal));
  let throttled = false;

  return {
    name,
    wait: memoisedWait(async (signal) => {
      const task = creating(signal);
      // An insert that was throttled after it was accepted made nothing, and can only be sent again.
      if (throttled) launch = await start(task);
      throttled = false;
      try {
        if (launch.operation) await complete(api, task, launch.operation);
      } catch (error) {
        throttled = hasCode(error, "Throttled");
        throw error;
      }
      return machineOf(await pollUntil(() => ifRunning(api, task, launch, owner), PACE, signal), api.project);
    }),
    async cleanup(signal) {
      const task = { action: `clean up ${name}`, signal, join };
      // An insert cannot be cancelled, and its instance may not show until it ends.
      if (launch.operation) await ended(api, task, launch.operation);
      const instance = await launched(api, task, launch, owner);
      if (instance) await deleteInstance(api, task, instance);
    },
  };
}

async function adopt(api: ComputeApi, task: Task, instance: Instance): Promise<Launch> {
  const address = addressOf(instance);
  const inserts = instance.status === "RUNNING" ? [] : await operationsOn(api, task, address, "insert");
  const operation = inserts.find(({ targetId }) => targetId === instance.id);
  return { address, spot: isSpot(instance.scheduling), instanceId: instance.id, operation };
}

async function insert(api: ComputeApi, task: Task, blueprint: Blueprint, request: MachineRequest): Promise<Launch> {
  const { zone = "", size = "", spot = false } = { ...blueprint.placements[0], ...request.placement };
  const address = { zone, name: request.name };
  const parameters = {
    project: api.project,
    zone,
    sourceInstanceTemplate: blueprint.template?.path,
    requestBody: instanceBody(blueprint, request, { zone, size, spot }),
  };
  const send = (requestId: string) =>
    api.call(task, (compute, options) => compute.instances.insert({ ...parameters, requestId }, options));
  try {
    let operation = await send(requestIdOf(request));
    // A repeated ID gets the first operation back, even one that failed or whose instance has gone since.
    if (operation.status === "DONE" && (faultOfOperation(operation) || !(await getInstance(api, task, address)))) {
      operation = await send(randomUUID());
    }
    return { address, spot, instanceId: operation.targetId, operation };
  } catch (error) {
    if (!hasCode(error, "AlreadyExists")) throw error;
    const holder = await getInstance(api, task, address);
    if (!holder) throw error;
    if (isOwnedBy(holder, request.owner)) return adopt(api, task, holder);
    const message = `Cannot ${task.action}: ${zone} has an instance of that name that is not this pool's`;
    throw new ProviderError(message, "AlreadyExists");
  }
}

/** The same UUID for every retry of an attempt. */
function requestIdOf({ owner, name, attempt }: MachineRequest): string {
  const hex = createHash("sha256").update(`${owner}/${name}/${attempt}`).digest("hex");
  return hex.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-4$3-8$4-$5");
}

/** The instance of this launch, and not a later one of the same name. */
async function launched(api: ComputeApi, task: Task, { address, instanceId }: Launch, owner: string) {
  const instance = await getInstance(api, task, address);
  return instance && isOwnedBy(instance, owner) && (!instanceId || instance.id === instanceId) ? instance : undefined;
}

async function ifRunning(api: ComputeApi, task: Task, launch: Launch, owner: string): Promise<Instance | undefined> {
  const instance = await launched(api, task, launch, owner);
  if (instance && stateOf(instance) !== "stopped") return instance.status === "RUNNING" ? instance : undefined;
  const fate = instance ? `is ${instance.status}` : "is gone";
  throw launch.spot
    ? new ProviderError(`Cannot ${task.action}: the spot instance ${fate}, so it was probably preempted`, "NoCapacity")
    : new ProviderError(`Cannot ${task.action}: the instance ${fate}, though it was never seen running`, "Stopped");
}
