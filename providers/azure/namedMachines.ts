import { isDeepStrictEqual } from "node:util";
import { systemClock, withDeadline } from "../../support/clock.js";
import { ProviderError } from "../builtIn.js";
import { identityOf, lostItsTags, TAG, type Tags, tagUpdate } from "../cloud/tags.js";
import { memoisedWait, pollUntil } from "../cloud/waiting.js";
import type { MachineInfo, MachinePromise, MachineRequest } from "../contract.js";
import type { Fault } from "./faults.js";
import { TAG_RULES } from "./fields.js";
import { AzureError, type Call, ignoreAbsent, type Operation, PACE, type ResourceManager } from "./resourceManager.js";

/** How many times to send a request that has no effect or loses a race. */
const MOST_TRIES = 3;
const TIE_DISKS_MS = 120_000;

export interface ListedMachine extends MachineInfo {
  /** Tells apart machines that had the same name. */
  instanceId?: string;
  /** Why the platform wants it replaced. */
  drift?: string;
  /** When planned maintenance may reboot it, if a new machine would be spared. */
  maintenanceFrom?: string;
}

/** A virtual machine or an AKS Machine, whoever owns it. */
export interface Sighting {
  name: string;
  tags: Tags;
  facts: Omit<ListedMachine, "name" | "owner" | "revision">;
  /** Why it is not up, if its last operation failed. */
  fault?: Fault;
  /** Replaces its tags, unless it has changed since this sighting. */
  retag(tags: Tags, call: Call): Promise<Operation>;
  /** Present while a disk that was made from its image would outlive it. Likewise conditional. */
  tieDisks?: (call: Call) => Promise<Operation>;
  /** Deletes those disks, once the machine is gone. */
  deleteDisks?: (signal: AbortSignal) => Promise<void>;
}

/** Resources that a PUT to their name creates. Where the name is taken, the same PUT would change what is there. */
export interface Collection {
  read(name: string, call: Call): Promise<Sighting | undefined>;
  /** Fails with status 412 if the name is taken. */
  create(request: MachineRequest, call: Call): Promise<{ operation: Operation; instanceId?: string }>;
  remove(name: string, call: Call): Promise<Operation>;
}

/** The machine, if it is this owner's. A copy of one carries its tags, but not its name. */
export function ownedBy(owner: string, sighting: Sighting | undefined): ListedMachine | undefined {
  const identity = identityOf(sighting?.tags, owner);
  return sighting && identity?.name === sighting.name.toLowerCase() ? { ...identity, ...sighting.facts } : undefined;
}

type Target = Pick<ListedMachine, "name" | "owner" | "instanceId" | "providerId">;

/** The steps that both Azure providers take. Each reads first, so none touches a machine of another owner. */
export class NamedMachines {
  constructor(
    private readonly manager: ResourceManager,
    private readonly collection: Collection,
  ) {}

  async beginCreate(request: MachineRequest, signal: AbortSignal): Promise<MachinePromise> {
    const { name, owner } = request;
    const call = { action: `create machine ${name}`, signal, join: request.join };
    const { operation, instanceId } = await this.createOrAdopt(request, call);
    const target = { name, owner, instanceId };
    return {
      name,
      wait: memoisedWait((signal) => this.untilUp(request, target, operation, { ...call, signal })),
      cleanup: (signal) => this.delete(target, signal),
    };
  }

  async delete(target: Target, signal: AbortSignal): Promise<void> {
    const call = { action: `delete machine ${target.name}`, signal };
    const tieDisks = this.tieAttempts();
    let tries = 0;
    let deleteDisks: Sighting["deleteDisks"];
    const step = async (): Promise<true | undefined> => {
      const found = await this.find(target, call);
      if (!found) return true;
      const isDeleting = found.machine.state === "deleting";
      if (!isDeleting && tries === 0 && (await tieDisks(found.sighting, call))) return undefined;
      ({ deleteDisks } = found.sighting);
      if (isDeleting) return undefined;
      if (tries === MOST_TRIES) {
        throw new ProviderError(`Machine ${target.name} is still there after ${tries} deletes`, "NotDeleted");
      }
      const operation = await this.collection.remove(target.name, call).catch(ignoreAbsent);
      tries++;
      const fault = await this.manager.outcomeOf(operation, call);
      if (!(await this.find(target, call))) return true;
      if (fault) throw this.manager.error(fault, call);
      return undefined;
    };
    await pollUntil(step, PACE, signal);
    await deleteDisks?.(signal);
  }

  async updateTags(target: Target, wanted: Tags, signal: AbortSignal): Promise<void> {
    const call = { action: `change the tags of machine ${target.name}`, signal };
    for (let tries = 1; ; tries++) {
      const found = await this.find(target, call);
      if (!found || found.machine.state === "deleting") return;
      const update = tagUpdate(found.sighting.tags, wanted, TAG_RULES);
      if (!update) return;
      try {
        return await this.manager.finish(await found.sighting.retag(update.result, call), call);
      } catch (error) {
        if (!lostRace(error) || tries === MOST_TRIES) return ignoreAbsent(error);
      }
    }
  }

  async find(target: Target, call: Call): Promise<{ machine: ListedMachine; sighting: Sighting } | undefined> {
    const sighting = await this.collection.read(target.name, call);
    if (!sighting) return undefined;
    const { facts, tags } = sighting;
    const differs = (key: "instanceId" | "providerId") =>
      target[key] && facts[key] && facts[key].toLowerCase() !== target[key].toLowerCase();
    if (differs("instanceId") || differs("providerId")) return undefined;
    if (target.providerId && !tags[TAG.owner] && facts.state !== "deleting")
      throw lostItsTags(`Machine ${target.name}`);
    const machine = ownedBy(target.owner, sighting);
    return machine && { machine, sighting };
  }

  /**
   * Gives a function that tries to tie a machine's disks to it, and says whether it did try, which outdates the
   * sighting. It gives up in the end: a machine that Azure cannot update must still serve, and still go.
   */
  private tieAttempts(): (sighting: Sighting, call: Call) => Promise<boolean> {
    let triesLeft = MOST_TRIES;
    return async ({ tieDisks }, call) => {
      if (!tieDisks || triesLeft === 0) return false;
      const tie = async (signal: AbortSignal) =>
        this.manager.finish(await tieDisks({ ...call, signal }), { ...call, signal });
      try {
        // Node.js 22.12 garbage-collects an `AbortSignal.timeout` that only `AbortSignal.any` holds.
        await withDeadline(
          { clock: systemClock, signal: call.signal },
          TIE_DISKS_MS,
          () => new Error("timed out"),
          tie,
        );
        triesLeft = 0;
      } catch (error) {
        call.signal.throwIfAborted();
        triesLeft = lostRace(error) ? triesLeft - 1 : 0;
      }
      return true;
    };
  }

  private async createOrAdopt(request: MachineRequest, call: Call): ReturnType<Collection["create"]> {
    for (let tries = 1; ; tries++) {
      const sighting = await this.collection.read(request.name, call);
      const machine = ownedBy(request.owner, sighting);
      if (sighting && !machine) {
        throw new ProviderError(`Azure has a machine named ${request.name} that is not this pool's`, "NameTaken");
      }
      if (machine) {
        // A run that was killed between a failure and its cleanup leaves a machine in the way of the next placement.
        const failedElsewhere = sighting?.fault && machine.state !== "running" && !isAt(machine, request);
        if (machine.state !== "deleting" && !failedElsewhere) {
          return { operation: undefined, instanceId: machine.instanceId };
        }
        await this.delete(machine, call.signal);
      }
      try {
        return await this.collection.create(request, call);
      } catch (error) {
        if (!lostRace(error) || tries === MOST_TRIES) throw error;
      }
    }
  }

  private async untilUp(request: MachineRequest, target: Target, operation: Operation, call: Call) {
    await this.manager.finish(operation, call);
    const tieDisks = this.tieAttempts();
    const look = async () => {
      const found = await this.find(target, call);
      if (found?.sighting.fault) throw this.manager.error(found.sighting.fault, call);
      const state = found?.machine.state ?? "deleting";
      if (found && state === "running") return (await tieDisks(found.sighting, call)) ? undefined : found.machine;
      if (state === "creating" || state === "unknown") return undefined;
      const what = `Machine ${target.name} was ${state === "stopped" ? "stopped" : "deleted"} before it came up`;
      if (request.placement?.spot) throw new ProviderError(`${what}, probably by a spot eviction`, "NoCapacity");
      throw new ProviderError(what, "MachineLost");
    };
    return pollUntil(look, PACE, call.signal);
  }
}

function lostRace(error: unknown): boolean {
  return error instanceof AzureError && error.status === 412;
}

function isAt({ placement: actual }: MachineInfo, { placement: wanted }: MachineRequest): boolean {
  return !wanted || isDeepStrictEqual(actual, { ...actual, ...wanted });
}
