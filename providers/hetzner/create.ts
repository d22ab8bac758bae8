import { z } from "zod";
import { InputError } from "../../inputs/parse.js";
import { ProviderError } from "../builtIn.js";
import { tagsForNewMachine } from "../cloud/tags.js";
import { memoisedWait, pollUntil } from "../cloud/waiting.js";
import type { MachinePromise, MachineRequest } from "../contract.js";
import { type Action, action, type Actions, PACE } from "./actions.js";
import type { HetznerApi, Task } from "./api.js";
import { type Blueprint, whyNotOrderable } from "./blueprint.js";
import { deleteMachine } from "./delete.js";
import { hasCode, unlessNotFound } from "./errors.js";
import {
  findServer,
  getServer,
  ID_LABEL,
  isOwnedBy,
  machineOf,
  type Server,
  server,
  setLabels,
  stateOf,
} from "./servers.js";
import { LABEL_RULES } from "./settings.js";

/** A server that was asked for, in this run or an earlier one, and the actions that bring it up. */
interface Launch {
  server: Server;
  actions: Action[];
}

// The response also has a root password, which is not read.
const created = z.object({ server, action, next_actions: z.array(action) });

export async function beginCreate(
  api: HetznerApi,
  actions: Actions,
  blueprint: () => Promise<Blueprint>,
  request: MachineRequest,
  signal: AbortSignal,
): Promise<MachinePromise> {
  const { name, join } = request;
  const creating = (signal: AbortSignal): Task => ({ action: `create ${name}`, signal, join });
  const task = creating(signal);
  const existing = await findServer(api, task, request);
  const launch = existing ? await adopt(api, task, existing) : await order(api, task, await blueprint(), request);
  await tryLabelWithId(api, task, launch.server);
  return {
    name,
    wait: memoisedWait(async (signal) => {
      const task = creating(signal);
      await actions.complete(task, launch.actions);
      const running = await pollUntil(() => ifRunning(api, task, launch.server.id), PACE, signal);
      const { id, labels } = running;
      if (!labels[ID_LABEL]) await setLabels(api, task, running, { ...labels, [ID_LABEL]: `${id}` });
      return machineOf(running);
    }),
    cleanup: (signal) => deleteMachine(api, actions, machineOf(launch.server), signal),
  };
}

/** `wait` makes sure of this label, but after a kill the next run may find the Node and never call it. */
async function tryLabelWithId(api: HetznerApi, task: Task, { id, labels }: Server): Promise<void> {
  if (labels[ID_LABEL]) return;
  const body = { labels: { ...labels, [ID_LABEL]: `${id}` } };
  await api.call(task, "PUT", `servers/${id}`, z.object({}), body).catch((error: unknown) => {
    if (!(error instanceof ProviderError)) throw error;
  });
}

async function adopt(api: HetznerApi, task: Task, found: Server): Promise<Launch> {
  const unfinished = ["running", "error"].map((status): [string, string] => ["status", status]);
  const actions = await api.list(task, `servers/${found.id}/actions`, action, unfinished).catch(unlessNotFound);
  return { server: found, actions: actions?.toSorted((a, b) => a.id - b.id) ?? [] };
}

async function order(api: HetznerApi, task: Task, blueprint: Blueprint, request: MachineRequest): Promise<Launch> {
  const body = bodyOf(blueprint, request);
  if (blueprint.obstacles.length > 0) throw new InputError(blueprint.obstacles);
  const never = whyNotOrderable(blueprint.types, body.server_type, body.location);
  if (never) throw new ProviderError(`Cannot ${task.action}: ${never}`, "NoCapacity");
  try {
    const response = await api.call(task, "POST", "servers", created, body);
    return { server: response.server, actions: [response.action, ...response.next_actions] };
  } catch (error) {
    if (hasCode(error, "Throttled", "AccessDenied")) throw error;
    // A try whose answer was lost may have made the server, and taken the last of the stock or the quota.
    const [holder] = await api.list(task, "servers", server, [["name", request.name]]);
    if (!holder) throw error;
    if (isOwnedBy(holder, request.owner) && machineOf(holder).name === request.name) return adopt(api, task, holder);
    const message = `Cannot ${task.action}: the project has a server of that name that is not this pool's`;
    throw new ProviderError(message, "AlreadyExists");
  }
}

function bodyOf({ settings, imageId, sshKeyIds }: Blueprint, request: MachineRequest) {
  const { networkId, placementGroupId, publicIpv4 = true, publicIpv6 = true } = settings;
  return {
    name: request.name,
    server_type: request.placement?.size ?? settings.serverTypes[0] ?? "",
    location: request.placement?.zone ?? settings.locations[0] ?? "",
    image: imageId,
    ssh_keys: sshKeyIds,
    user_data: request.join.userData,
    labels: tagsForNewMachine(request, settings.labels ?? {}, LABEL_RULES),
    public_net: { enable_ipv4: publicIpv4, enable_ipv6: publicIpv6 },
    networks: networkId ? [Number(networkId)] : [],
    firewalls: [...new Set(settings.firewallIds)].map((id) => ({ firewall: Number(id) })),
    ...(placementGroupId && { placement_group: Number(placementGroupId) }),
    start_after_create: true,
  };
}

async function ifRunning(api: HetznerApi, task: Task, id: number): Promise<Server | undefined> {
  const found = await getServer(api, task, id);
  const state = found ? stateOf(found) : "deleting";
  if (state === "running") return found;
  if (state === "creating" || state === "unknown") return undefined;
  // The status may trail the action that starts the server, so `off` is final only once nothing holds its lock.
  if (found?.locked && state === "stopped") return undefined;
  const fate = state === "stopped" ? "is off" : "was deleted";
  throw new ProviderError(`Cannot ${task.action}: the server ${fate}, though it was never seen running`, "Stopped");
}
