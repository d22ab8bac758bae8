import { z } from "zod";
import { identityOf, lostItsTags, TAG, type Tags } from "../cloud/tags.js";
import { pollUntil } from "../cloud/waiting.js";
import type { MachineInfo } from "../contract.js";
import { PACE } from "./actions.js";
import type { HetznerApi, Task } from "./api.js";
import { hasCode, unlessNotFound } from "./errors.js";

/** A stored format: the server's own ID, which tells a renamed server from another that was given its labels. */
export const ID_LABEL = "muster-id";
export const PROVIDER_ID_PREFIX = "hcloud://";

const named = z.object({ name: z.string() });
const publicAddress = z.object({ ip: z.string(), blocked: z.boolean() }).nullish();

export const server = z.object({
  id: z.number(),
  name: z.string(),
  status: z.string(),
  created: z.string(),
  locked: z.boolean(),
  labels: z.record(z.string(), z.string()),
  location: named,
  server_type: named,
  public_net: z.object({ ipv4: publicAddress, ipv6: publicAddress }),
  private_net: z.array(z.object({ ip: z.string().optional() })),
});

export type Server = z.output<typeof server>;

export interface HetznerMachine extends MachineInfo {
  migrating?: boolean;
  /** The public addresses that Hetzner has blocked, as it does after a report of abuse. */
  blocked?: string[];
}

// Only `off` is stopped: the pool detaches a stopped machine's volumes, and one that is `stopping` may still write.
const STATES: Record<string, MachineInfo["state"]> = {
  initializing: "creating",
  starting: "creating",
  running: "running",
  migrating: "running",
  off: "stopped",
  deleting: "deleting",
};

export const stateOf = ({ status }: Server): MachineInfo["state"] => STATES[status] ?? "unknown";

/** Until a server has its ID as a label, its name has to do, which is unique in the project. */
export function isOwnedBy({ id, name, labels }: Server, owner: string): boolean {
  const identity = identityOf(labels, owner);
  return !!identity && (labels[ID_LABEL] ? labels[ID_LABEL] === `${id}` : identity.name === name);
}

export function machineOf(found: Server): HetznerMachine {
  const { labels, public_net: publicNet } = found;
  const publicAddresses = [publicNet.ipv4, publicNet.ipv6].flatMap((address) => address ?? []);
  // A server gets a whole IPv6 network, and uses its first address.
  const hostOf = ({ ip }: { ip: string }) => ip.replace(/::\/64$/, "::1");
  const blocked = publicAddresses.filter((address) => address.blocked).map(hostOf);
  return {
    name: labels[TAG.name] ?? "",
    owner: labels[TAG.owner] ?? "",
    revision: labels[TAG.revision] ?? "",
    state: stateOf(found),
    providerId: `${PROVIDER_ID_PREFIX}${found.id}`,
    addresses: [...found.private_net.flatMap(({ ip }) => ip ?? []), ...publicAddresses.map(hostOf)],
    placement: { zone: found.location.name, size: found.server_type.name, spot: false },
    createdAt: new Date(found.created).toISOString(),
    ...(found.status === "migrating" && { migrating: true }),
    ...(blocked.length > 0 && { blocked }),
  };
}

export async function getServer(api: HetznerApi, task: Task, id: number): Promise<Server | undefined> {
  return (await api.call(task, "GET", `servers/${id}`, z.object({ server })).catch(unlessNotFound))?.server;
}

export async function setLabels(api: HetznerApi, task: Task, { id }: Server, labels: Tags): Promise<void> {
  const unlessLocked = (error: unknown) => {
    if (!hasCode(error, "Locked")) throw error;
    return undefined;
  };
  const send = () => api.call(task, "PUT", `servers/${id}`, z.object({}), { labels }).catch(unlessLocked);
  await pollUntil(send, PACE, task.signal);
}

/** In every location. Newest first, so that a create cannot hide a delete from the paging's count. */
export async function listLabelled(api: HetznerApi, task: Task, selector: string): Promise<Server[]> {
  const found = await api.list(task, "servers", server, [
    ["label_selector", selector],
    ["sort", "id:desc"],
  ]);
  return [...new Map(found.map((one) => [one.id, one])).values()];
}

export async function listServers(api: HetznerApi, task: Task, owner: string, name?: string): Promise<Server[]> {
  const selector = `${TAG.owner}=${owner}${name ? `,${TAG.name}=${name}` : ""}`;
  return (await listLabelled(api, task, selector)).filter((found) => isOwnedBy(found, owner));
}

/** The server that is this machine now. With a provider id, no other of that name is. */
export async function findServer(
  api: HetznerApi,
  task: Task,
  { name, owner, providerId }: Pick<MachineInfo, "name" | "owner" | "providerId">,
): Promise<Server | undefined> {
  const id = providerId?.startsWith(PROVIDER_ID_PREFIX) && Number(providerId.slice(PROVIDER_ID_PREFIX.length));
  if (providerId && !id) return undefined;
  const found = id ? await getServer(api, task, id) : (await listServers(api, task, owner, name))[0];
  if (found && !found.labels[TAG.owner] && found.status !== "deleting")
    throw lostItsTags(`Server ${found.id} of ${name}`);
  return found && isOwnedBy(found, owner) && found.labels[TAG.name] === name ? found : undefined;
}
