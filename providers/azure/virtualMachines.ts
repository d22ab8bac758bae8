import type { DataDisk, VirtualMachine, VirtualMachineInstanceView, VirtualMachineUpdate } from "@azure/arm-compute";
import { limiter } from "../../support/concurrency.js";
import { consoleTail } from "../cloud/console.js";
import { pollUntil } from "../cloud/waiting.js";
import type { MachineRequest } from "../contract.js";
import type { Account } from "./account.js";
import { defineVirtualMachine } from "./definition.js";
import { faultOf, isStopping, maintenanceOf, powerOf, stateOf, transitOf } from "./instanceView.js";
import { type Collection, type ListedMachine, ownedBy, type Sighting } from "./namedMachines.js";
import {
  AzureError,
  type Call,
  type Client,
  ignoreAbsent,
  type Operation,
  operationIn,
  PACE,
  ResourceManager,
} from "./resourceManager.js";
import type { AzureSettings } from "./settings.js";
import { placementOf, providerIdOf } from "./template.js";
import type * as Operations from "@azure/arm-compute/api/virtualMachines";

const READS_AT_ONCE = 10;
const DISKS_API_VERSION = "2026-03-02";

const sdk = () => import("../sdks/azure.js");

type Send<T> = (
  operations: typeof Operations,
  client: Client,
  options: Operations.VirtualMachinesStartOptionalParams,
) => T;

/** The virtual machines of one resource group. */
export class VirtualMachines implements Collection {
  readonly manager: ResourceManager;
  private readonly group: string;
  private mayListSubscription = true;

  constructor(
    account: Account,
    private readonly settings: AzureSettings,
    readonly location: string,
  ) {
    this.manager = new ResourceManager(account, async (...given) => (await sdk()).createComputeManagement(...given));
    this.group = settings.resourceGroup;
  }

  get(name: string, call: Call): Promise<VirtualMachine | undefined> {
    return this.ask(call, (vms, client, options) =>
      vms.get(client, this.group, name, { ...options, expand: "instanceView" }),
    ).catch(ignoreAbsent);
  }

  async read(name: string, call: Call): Promise<Sighting | undefined> {
    const vm = await this.get(name, call);
    return vm && this.sightingOf(vm);
  }

  create(request: MachineRequest, call: Call) {
    const vm = defineVirtualMachine(request, this.settings, this.location);
    return this.begin(call, (vms, client, options) =>
      vms.createOrUpdate(client, this.group, request.name, vm, { ...options, ifNoneMatch: "*" }),
    );
  }

  remove(name: string, call: Call): Promise<Operation> {
    return this.act("$delete", name, call);
  }

  async act(verb: "$delete" | "start" | "restart", name: string, call: Call): Promise<Operation> {
    return (await this.begin(call, (vms, client, options) => vms[verb](client, this.group, name, options))).operation;
  }

  async serialLog(name: string, call: Call): Promise<string> {
    const links = await this.ask(call, (vms, client, options) =>
      vms.retrieveBootDiagnosticsData(client, this.group, name, { ...options, sasUriExpirationTimeInMinutes: 5 }),
    ).catch(ignoreAbsent);
    if (!links?.serialConsoleLogBlobUri) return "";
    // The link is its own credential, so it gets no token and goes into no error.
    const response = await fetch(links.serialConsoleLogBlobUri, { signal: call.signal });
    if (response.ok) return consoleTail(await response.text());
    throw this.manager.error({ codes: [], status: response.status, message: "Its storage gave no log." }, call);
  }

  /** Azure's list has no tag filter and no power states. */
  async list(owner: string, call: Call): Promise<ListedMachine[]> {
    const all = await this.ask(call, (vms, client, options) =>
      collect(vms.list(client, this.group, options), call),
    ).catch((error: unknown) => {
      if (error instanceof AzureError && error.code === "ResourceGroupNotFound") return [];
      throw error;
    });
    const ours = all.filter((vm) => ownedBy(owner, this.sightingOf(vm)));
    const views = ours.every(transitOf) ? undefined : await this.instanceViews(call);
    const limit = limiter(READS_AT_ONCE);
    const sightings = await Promise.all(ours.map((vm) => limit(() => this.withPower(vm, views?.get(keyOf(vm)), call))));
    return sightings.flatMap((sighting) => ownedBy(owner, sighting) ?? []);
  }

  sightingOf(vm: VirtualMachine, view = vm.instanceView): Sighting {
    const name = vm.name ?? "";
    const where = { zone: vm.zones?.[0], size: vm.hardwareProfile?.vmSize, spot: vm.priority === "Spot" };
    const disks = vm.storageProfile?.dataDisks ?? [];
    const maintenanceFrom = maintenanceOf(vm, view, Date.now());
    return {
      name,
      tags: vm.tags ?? {},
      fault: faultOf(vm, view),
      facts: {
        state: stateOf(vm, view),
        ...(isStopping(view) && { stopping: true }),
        nodeName: name.toLowerCase(),
        placement: placementOf(where, this.settings),
        ...(vm.id && { providerId: providerIdOf(vm.id) }),
        ...(vm.vmId && { instanceId: vm.vmId }),
        ...(vm.timeCreated && { createdAt: vm.timeCreated.toISOString() }),
        ...(maintenanceFrom && { maintenanceFrom }),
      },
      retag: (tags, call) => this.update(vm, { tags }, call),
      tieDisks: disks.some(outlivesMachine)
        ? (call) => this.update(vm, { storageProfile: { dataDisks: disks.map(tiedToMachine) } }, call)
        : undefined,
      deleteDisks: (signal) => this.deleteDisks(name, disks.filter(outlivesMachine), signal),
    };
  }

  private async deleteDisks(machine: string, disks: DataDisk[], signal: AbortSignal): Promise<void> {
    const ids = disks.flatMap(({ managedDisk }) => managedDisk?.id ?? []);
    for (const [index, id] of ids.entries()) {
      // No later run can find them, so an error names all that are left.
      const action = `delete the disks that machine ${machine} left, so delete ${ids.slice(index).join(" and ")} yourself`;
      const call = { action, signal };
      const remove = async () => {
        const response = await this.manager
          .call(call, async (client) =>
            client.pathUnchecked(`${id}?api-version=${DISKS_API_VERSION}`).delete({ abortSignal: signal }),
          )
          .catch(ignoreAbsent);
        await this.manager.finish(operationIn(response?.headers), call);
        return true;
      };
      await pollUntil(remove, PACE, signal);
    }
  }

  private async update(
    { name = "", etag }: VirtualMachine,
    change: VirtualMachineUpdate,
    call: Call,
  ): Promise<Operation> {
    const { operation } = await this.begin(call, (vms, client, options) =>
      vms.update(client, this.group, name, change, { ...options, ifMatch: etag }),
    );
    return operation;
  }

  /** Power states in one list, which Azure only offers for a whole subscription. Without it, each machine is read. */
  private async instanceViews(call: Call): Promise<Map<string, VirtualMachineInstanceView | undefined> | undefined> {
    if (!this.mayListSubscription) return undefined;
    try {
      const all = await this.ask(call, (vms, client, options) =>
        collect(vms.listAll(client, { ...options, statusOnly: "true" }), call),
      );
      return new Map(all.map((vm) => [keyOf(vm), vm.instanceView]));
    } catch (error) {
      call.signal.throwIfAborted();
      if (error instanceof AzureError && error.status === 403) this.mayListSubscription = false;
      return undefined;
    }
  }

  private async withPower(vm: VirtualMachine, view: VirtualMachineInstanceView | undefined, call: Call) {
    if (transitOf(vm) || powerOf(view)) return this.sightingOf(vm, view);
    return this.read(vm.name ?? "", call).catch(() => {
      call.signal.throwIfAborted();
      return this.sightingOf(vm);
    });
  }

  private async ask<T>(call: Call, send: Send<Promise<T>>): Promise<T> {
    const { operations } = await sdk();
    return this.manager.call(call, (client) => send(operations, client, { abortSignal: call.signal }));
  }

  /** Resolves once Azure has accepted a long-running request. */
  private begin(call: Call, send: Send<{ submitted(): Promise<void> }>) {
    return this.ask(call, async (vms, client, options) => {
      const accepted: { operation: Operation; instanceId?: string } = { operation: undefined };
      const onResponse: typeof options.onResponse = ({ rawHeaders, parsedBody }) => {
        accepted.operation = operationIn(rawHeaders);
        accepted.instanceId = (parsedBody as { properties?: { vmId?: string } } | undefined)?.properties?.vmId;
      };
      await send(vms, client, { ...options, onResponse }).submitted();
      return accepted;
    });
  }
}

// Azure makes an image's data disks unasked, and keeps them by default. Attached ones are the CSI driver's.
const outlivesMachine = ({ createOption, deleteOption }: DataDisk) =>
  createOption === "FromImage" && deleteOption !== "Delete";
const tiedToMachine = (disk: DataDisk): DataDisk =>
  outlivesMachine(disk) ? { ...disk, deleteOption: "Delete" } : disk;

function keyOf(vm: VirtualMachine): string {
  return vm.id?.toLowerCase() ?? "";
}

/** The SDK passes the signal to the first page's request only. */
async function collect<T>(pages: AsyncIterable<T>, { signal }: Call): Promise<T[]> {
  const items: T[] = [];
  for await (const item of pages) {
    signal.throwIfAborted();
    items.push(item);
  }
  return items;
}
