import type { Instance, Tag } from "@aws-sdk/client-ec2";
import { type Identity, identityOf, lostItsTags, TAG, type Tags } from "../cloud/tags.js";
import { pollUntil } from "../cloud/waiting.js";
import type { MachineInfo } from "../contract.js";
import { batched, type Lookup } from "../cloud/batch.js";
import type { Ec2Client } from "./client.js";
import { Ec2Error, hasReason } from "./errors.js";
import { deleteLeakedInterfaces } from "./leakedInterfaces.js";
import type { Timing } from "./timing.js";

export interface AwsMachineInfo extends MachineInfo {
  subnetId?: string;
  /** A scheduled event that only a new instance avoids. */
  hostEvent?: string;
}

/** Every state but `terminated`. */
const STATES: Record<string, MachineInfo["state"]> = {
  pending: "creating",
  running: "running",
  stopping: "stopped",
  stopped: "stopped",
  "shutting-down": "deleting",
};

export const stateOf = (instance: Instance | undefined) => instance?.State?.Name;
export const isDying = (instance: Instance) => ["shutting-down", "terminated"].includes(stateOf(instance) ?? "");
export const instanceIdOf = ({ providerId }: Pick<MachineInfo, "providerId">) =>
  /\/(i-[0-9a-f]+)$/.exec(providerId ?? "")?.[1];
export const toTagList = (tags: Tags): Tag[] => Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));

/** "Launch more like this" and a restore keep an instance's tags, but not the digest that was its client token. */
export const isCopy = ({ ClientToken = "" }: Instance) => !/^[0-9a-f]{64}$/.test(ClientToken);

export function tagsOf({ Tags = [] }: { Tags?: Tag[] }): Tags {
  return Object.fromEntries(Tags.map(({ Key = "", Value = "" }) => [Key, Value]));
}

/** It gives no node name: private DNS names recur with their addresses, and could point at another machine's Node. */
export function toMachine(instance: Instance, identity: Identity): AwsMachineInfo {
  const zone = instance.Placement?.AvailabilityZone;
  const addresses = [instance.PrivateIpAddress, instance.Ipv6Address, instance.PublicIpAddress];
  return {
    ...identity,
    state: STATES[stateOf(instance) ?? ""] ?? "unknown",
    ...(stateOf(instance) === "stopping" && { stopping: true }),
    providerId: `aws:///${zone}/${instance.InstanceId}`,
    addresses: addresses.flatMap((address) => address || []),
    placement: { zone, size: instance.InstanceType, spot: instance.InstanceLifecycle === "spot" },
    createdAt: instance.LaunchTime?.toISOString(),
    subnetId: instance.SubnetId,
  };
}

/** Finds, awaits and terminates instances, allowing for an API that shows a new one late. */
export class Instances {
  /** What this process launched lately, by owner and name. No list need show it yet. */
  private readonly launched = new Map<string, Instance>();
  /** By filter, because one unknown id among `InstanceIds` would fail the whole batch. */
  readonly byId: Lookup<Instance>;

  constructor(
    private readonly client: Ec2Client,
    private readonly timing: Timing,
  ) {
    this.byId = batched(timing.batchMs, async (ids, signal) => {
      const found = await this.search({ "instance-id": ids }, signal);
      return new Map(found.map((instance) => [instance.InstanceId ?? "", instance]));
    });
  }

  async search(filters: Record<string, string[]>, signal: AbortSignal): Promise<Instance[]> {
    const Filters = Object.entries(filters).map(([Name, Values]) => ({ Name, Values }));
    const found = new Map<string | undefined, Instance>();
    let NextToken: string | undefined;
    do {
      const page = await this.client.call("list instances", signal, (api, options) =>
        api.describeInstances({ Filters, MaxResults: 1000, NextToken }, options),
      );
      // The order is unstable, so two pages may hold the same instance.
      for (const { Instances = [] } of page.Reservations ?? []) {
        for (const instance of Instances) found.set(instance.InstanceId, instance);
      }
      NextToken = page.NextToken;
    } while (NextToken);
    return [...found.values()];
  }

  /** An owner's instances that are not terminated, or those of one name. */
  async ownedBy(
    { owner, name }: { owner: string; name?: string },
    signal: AbortSignal,
    narrower: Record<string, string[]> = {},
  ): Promise<Instance[]> {
    const filters = {
      ...narrower,
      [`tag:${TAG.owner}`]: [owner],
      ...(name && { [`tag:${TAG.name}`]: [name] }),
      "instance-state-name": Object.keys(STATES),
    };
    // Filters take wildcards, so what they match is checked again.
    return (await this.search(filters, signal)).filter((instance) => {
      const identity = identityOf(tagsOf(instance), owner);
      return identity && !isCopy(instance) && (!name || identity.name === name);
    });
  }

  /** The instances of a name, with one that this process launched and no list shows yet. */
  async named(machine: Identity, signal: AbortSignal): Promise<Instance[]> {
    const listed = await this.ownedBy(machine, signal);
    const recent = this.launched.get(keyOf(machine));
    if (!recent || listed.some(({ InstanceId }) => InstanceId === recent.InstanceId)) return listed;
    const now = (await this.byId(recent.InstanceId ?? "", signal)) ?? recent;
    return stateOf(now) === "terminated" ? listed : [...listed, now];
  }

  rememberLaunch(machine: Identity, instance: Instance): void {
    const key = keyOf(machine);
    this.launched.set(key, instance);
    const forget = () => this.launched.get(key) === instance && this.launched.delete(key);
    setTimeout(forget, this.timing.consistencyMs).unref();
  }

  /** The instance of a machine, if EC2 shows it. Throws when it is no longer its owner's. */
  async of(machine: MachineInfo, signal: AbortSignal): Promise<Instance | undefined> {
    const id = instanceIdOf(machine);
    if (!id) return (await this.named(machine, signal))[0];
    const instance = await this.byId(id, signal);
    // A dying instance may already have lost its tags.
    if (instance && !isDying(instance) && !identityOf(tagsOf(instance), machine.owner)) {
      throw lostItsTags(`Instance ${id} of ${machine.name}`);
    }
    if (instance && !isDying(instance) && isCopy(instance)) {
      throw new Error(
        `Instance ${id} has the tags of ${machine.name}, but Muster did not launch it, so it is left alone`,
      );
    }
    return instance;
  }

  untilRunning(name: string, { InstanceId: id = "" }: Instance, signal: AbortSignal): Promise<Instance> {
    const what = `Instance ${id} of ${name} did not start`;
    let lastSeen = Date.now();
    return this.poll(signal, async () => {
      const instance = await this.byId(id, signal);
      if (!instance) {
        if (Date.now() - lastSeen < this.timing.consistencyMs) return undefined;
        throw new Ec2Error(what, "InvalidInstanceID.NotFound", "EC2 accepted it, but does not show it");
      }
      lastSeen = Date.now();
      if (stateOf(instance) === "pending") return undefined;
      if (stateOf(instance) === "running") return instance;
      const { Code = "", Message = `it is ${stateOf(instance)}` } = instance.StateReason ?? {};
      const reason = Code.replace(/^(Server|Client)\./, "") || "NoReason";
      // A fault of EC2's own, or a reclaimed spot instance, is not caused by the settings: another placement may work.
      const code = Code.startsWith("Server.") ? "NoCapacity" : reason.endsWith("LimitExceeded") ? "Quota" : "Failed";
      throw new Ec2Error(what, reason, Message.replace(`${Code}: `, ""), code);
    });
  }

  async delete(machine: MachineInfo, signal: AbortSignal): Promise<void> {
    const id = instanceIdOf(machine);
    if (id) {
      const instance = await this.of(machine, signal);
      return this.terminate(instance ?? { InstanceId: id, LaunchTime: new Date(machine.createdAt ?? 0) }, signal);
    }
    const deadline = Date.now() + (this.launched.has(keyOf(machine)) ? 0 : this.timing.searchMs);
    const instances = await this.poll(signal, async () => {
      const found = await this.named(machine, signal);
      return found.length > 0 || Date.now() >= deadline ? found : undefined;
    });
    await Promise.all(instances.map((instance) => this.terminate(instance, signal)));
  }

  /** Resolves once the instance is gone. NotFound counts only if it is too old for eventual consistency. */
  async terminate(instance: Instance, signal: AbortSignal): Promise<void> {
    const { InstanceId: id = "", LaunchTime } = instance;
    if (stateOf(instance) === "terminated") return deleteLeakedInterfaces(this.client, id, signal);
    const visibleBy = Math.min(LaunchTime?.getTime() ?? Infinity, Date.now()) + this.timing.consistencyMs;
    const goneIfLate = () => (Date.now() >= visibleBy ? true : undefined);
    await this.poll(signal, async () => {
      try {
        return await this.client.call(`terminate instance ${id}`, signal, (api, options) =>
          api.terminateInstances({ InstanceIds: [id] }, options),
        );
      } catch (error) {
        if (hasReason(error, "InvalidInstanceID.NotFound")) return goneIfLate();
        // An instance that EC2 has forgotten has no tags, so a policy that asks for ours refuses the call.
        if (hasReason(error, "UnauthorizedOperation") && !(await this.byId(id, signal))) return goneIfLate();
        throw error;
      }
    });
    await this.poll(signal, async () => {
      const now = await this.byId(id, signal);
      return now ? stateOf(now) === "terminated" || undefined : goneIfLate();
    });
    await deleteLeakedInterfaces(this.client, id, signal);
  }

  /** Polls, and tolerates a short network outage. */
  poll<T>(signal: AbortSignal, probe: () => Promise<T | undefined>): Promise<T> {
    let failures = 0;
    const patient = () =>
      probe().then(
        (result) => ((failures = 0), result),
        (error: unknown) => {
          if (error instanceof Ec2Error && error.code === "Unreachable" && ++failures < 10) return undefined;
          throw error;
        },
      );
    return pollUntil(patient, this.timing.pace, signal);
  }
}

const keyOf = ({ owner, name }: Identity) => `${owner}/${name}`;
