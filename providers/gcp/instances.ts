import type { compute_v1 } from "@googleapis/compute";
import { identityOf, TAG, type Tags } from "../cloud/tags.js";
import type { MachineInfo } from "../contract.js";
import type { ComputeApi, Task } from "./api.js";
import { unlessNotFound } from "./errors.js";
import { nameIn } from "./paths.js";

export type Instance = compute_v1.Schema$Instance;

/** An instance's name is unique only within its zone. */
export interface Address {
  zone: string;
  name: string;
}

export interface GcpMachine extends MachineInfo {
  /** Tells apart instances that had the same name, and so the same provider ID. */
  instanceId?: string;
  /** When host maintenance will stop the machine, if it cannot be migrated live. */
  stopsAt?: string;
}

// An instance that is being deleted shows as STOPPING too, and TERMINATED is only stopped: it still needs deleting.
const STATUSES: [MachineInfo["state"], string[]][] = [
  ["creating", ["PENDING", "PROVISIONING", "STAGING"]],
  ["running", ["RUNNING"]],
  ["stopped", ["PENDING_STOP", "STOPPING", "STOPPED", "SUSPENDING", "SUSPENDED", "DEPROVISIONING", "TERMINATED"]],
];

export function stateOf({ status }: Instance): MachineInfo["state"] {
  return STATUSES.find(([, statuses]) => statuses.includes(status ?? ""))?.[0] ?? "unknown";
}

export function addressOf(instance: Instance): Address {
  return { zone: nameIn(instance.zone), name: instance.name ?? "" };
}

/** The parameters that name an instance in a call. */
export function target(api: ComputeApi, { zone, name }: Address) {
  return { project: api.project, zone, instance: name };
}

export function isSpot(scheduling: compute_v1.Schema$Scheduling | undefined): boolean {
  return scheduling?.provisioningModel === "SPOT" || scheduling?.preemptible === true;
}

/** A stored format, at the end of an instance's description. */
export const originNote = (zone: string) => `Made by Muster in ${zone}.`;

/** A copy of an instance inherits its labels and its description, but has another name or is in another zone. */
export function isOriginal({ name, labels, description, zone, sourceMachineImage }: Instance): boolean {
  const madeIn = /Made by Muster in ([a-z0-9-]+)\.$/.exec(description ?? "")?.[1] ?? nameIn(zone);
  return labels?.[TAG.name] === name && madeIn === nameIn(zone) && !sourceMachineImage;
}

export function isOwnedBy(instance: Instance, owner: string): boolean {
  return identityOf(instance.labels, owner) !== undefined && isOriginal(instance);
}

export function machineOf(instance: Instance, project: string): GcpMachine {
  const { zone, name } = addressOf(instance);
  const { labels, scheduling, creationTimestamp, id } = instance;
  const interfaces = instance.networkInterfaces ?? [];
  const addresses = [
    ...interfaces.flatMap(({ networkIP, ipv6Address }) => [networkIP, ipv6Address]),
    ...interfaces.flatMap(({ accessConfigs = [] }) => accessConfigs.map(({ natIP }) => natIP)),
  ];
  const maintenance = instance.resourceStatus?.upcomingMaintenance?.windowStartTime;
  return {
    name,
    owner: labels?.[TAG.owner] ?? "",
    revision: labels?.[TAG.revision] ?? "",
    state: stateOf(instance),
    ...(["PENDING_STOP", "STOPPING", "SUSPENDING"].includes(instance.status ?? "") && { stopping: true }),
    providerId: `gce://${project}/${zone}/${name}`,
    addresses: addresses.flatMap((address) => address || []),
    placement: { zone, size: nameIn(instance.machineType), spot: isSpot(scheduling) },
    ...(creationTimestamp && { createdAt: new Date(creationTimestamp).toISOString() }),
    ...(id && { instanceId: id }),
    ...(maintenance && scheduling?.onHostMaintenance === "TERMINATE" && { stopsAt: maintenance }),
  };
}

export function getInstance(api: ComputeApi, task: Task, address: Address): Promise<Instance | undefined> {
  return api
    .call(task, (compute, options) => compute.instances.get(target(api, address), options))
    .catch(unlessNotFound);
}

/** The owner's instances in every zone of the project, or those of one name. A list may lag. */
export async function listInstances(api: ComputeApi, task: Task, owner: string, name?: string): Promise<Instance[]> {
  const labelled = await listLabelled(api, task, { [TAG.owner]: owner, ...(name && { [TAG.name]: name }) });
  return labelled.filter((instance) => isOwnedBy(instance, owner));
}

/** The few of a large pool that are starting, stopping or stopped. */
export async function listNotRunning(api: ComputeApi, task: Task, owner: string): Promise<Instance[]> {
  const labelled = await listLabelled(api, task, { [TAG.owner]: owner }, '(status != "RUNNING")');
  return labelled.filter((instance) => isOwnedBy(instance, owner));
}

export async function listLabelled(api: ComputeApi, task: Task, labels: Tags, ...more: string[]): Promise<Instance[]> {
  const terms = Object.entries(labels).map(([key, value]) => `(labels.${key} = ${JSON.stringify(value)})`);
  const filter = [...terms, ...more].join(" ");
  const query = { project: api.project, filter, maxResults: 500, returnPartialSuccess: true };
  const pages = await api.pages(
    task,
    (pageToken) => (compute, options) => compute.instances.aggregatedList({ ...query, pageToken }, options),
  );
  const scopes = pages.flatMap(({ items }) => Object.entries(items ?? {}));
  const unreachable = new Set([
    ...pages.flatMap(({ unreachables }) => unreachables ?? []),
    ...scopes.flatMap(([scope, { warning }]) => (warning?.code === "UNREACHABLE" ? [scope] : [])),
  ]);
  // Otherwise the machines of an unreachable zone would look deleted.
  if (unreachable.size > 0) {
    throw api.errorFor(task, { reasons: [], message: `Google reports ${[...unreachable].join(", ")} as unreachable` });
  }
  const found = scopes.flatMap(([, { instances = [] }]) => instances);
  return [...new Map(found.map((instance) => [instance.id, instance])).values()];
}

/** The instances that are this machine now. One that no list had shown is looked for in every zone. */
export async function instancesOf(api: ComputeApi, task: Task, machine: GcpMachine): Promise<Instance[]> {
  const { name, owner, instanceId, placement } = machine;
  const ownZone = machine.providerId?.split("/").at(-2);
  const listed = ownZone ? [] : await listInstances(api, task, owner, name);
  const zones = new Set([ownZone ?? placement?.zone ?? [], listed.map((instance) => addressOf(instance).zone)].flat());
  const found = await Promise.all([...zones].map((zone) => getInstance(api, task, { zone, name })));
  return found
    .flatMap((instance) => instance ?? [])
    .filter((instance) => isOwnedBy(instance, owner) && (!instanceId || instance.id === instanceId));
}
