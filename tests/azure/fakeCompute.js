// Azure's virtual machines, with the network interfaces, addresses and disks that they make and may leave behind.
const { randomUUID } = require("node:crypto");
const { FakeResourceManager, GROUP, GROUP_ID, Refusal } = require("./fakeResourceManager");

const SUBNET_ID = `${GROUP_ID}/providers/Microsoft.Network/virtualNetworks/cluster/subnets/nodes`;
const SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const SIZES = ["Standard_D4s_v5", "Standard_D4as_v5"];
const VM_PATH =
  /\/providers\/Microsoft\.Compute\/virtualMachines(?:\/([^/]+)(?:\/(start|restart|retrieveBootDiagnosticsData))?)?$/;

class FakeCompute extends FakeResourceManager {
  namespace = "Microsoft.Compute";
  apiVersion = "2026-04-01";

  constructor({ onBoot, onDelete } = {}) {
    super();
    Object.assign(this, { onBoot, onDelete });
  }

  reset() {
    super.reset();
    this.vms = new Map();
    this.attachments = new Set();
    this.imageDisks = [];
  }

  /** Settings for `machine.azure` that reach this fake. */
  machine(overrides) {
    return {
      resourceGroup: GROUP,
      location: "westeurope",
      subnetId: SUBNET_ID,
      image: "Canonical:ubuntu-24_04-lts:server:24.04.202609010",
      sizes: SIZES,
      zones: ["1", "2"],
      sshPublicKey: SSH_KEY,
      ...this.settings,
      ...overrides,
    };
  }

  names() {
    return [...this.vms.keys()];
  }

  tagsOf(name) {
    return this.vms.get(name).tags;
  }

  setTags(name, tags) {
    Object.assign(this.vms.get(name), { tags, etag: `"${randomUUID()}"` });
  }

  /** Gives a machine another data disk, and returns the disk's id. */
  addDisk(name, disk) {
    const { model, tags } = this.vms.get(name);
    const { storageProfile } = model.properties;
    const id = `${GROUP_ID}/providers/Microsoft.Compute/disks/${name}_disk_${randomUUID()}`;
    storageProfile.dataDisks = [...(storageProfile.dataDisks ?? []), { ...disk, managedDisk: { id } }];
    this.attachments.add(id);
    this.setTags(name, tags);
    return id;
  }

  async route(request) {
    if (/^DELETE .*\/Microsoft\.Compute\/disks\//.test(request.line)) return this.#deleteDisk(request.path);
    const [known, name, action] = VM_PATH.exec(request.path) ?? [];
    if (!known) throw new Refusal(404, "InvalidResourceType", "No such path.");
    if (!name) return this.#list(request);
    const vm = this.vms.get(name.toLowerCase());
    if (request.method === "PUT") return this.#put(request, name, vm);
    if (request.method === "DELETE") return vm ? this.#delete(vm) : { status: 204 };
    if (!vm) throw new Refusal(404, "ResourceNotFound", `The Resource '${name}' was not found.`);
    if (request.method === "PATCH") return this.#patch(request, vm);
    if (action === "retrieveBootDiagnosticsData")
      return { type: "bootLinks", body: { serialConsoleLogBlobUri: vm.serialLog } };
    if (action) return this.#power(vm, action);
    return { type: "vm", body: this.#show(vm, request.url.searchParams.get("$expand") === "instanceView") };
  }

  #list(request) {
    const query = request.url.searchParams;
    if (query.has("$expand") || query.has("$filter")) throw new Refusal(400, "BadRequest", "It needs a scale set.");
    const statusOnly = query.get("statusOnly") === "true" && !/resourceGroups/.test(request.path);
    const show = (vm) => {
      const { id, name, location, properties } = this.#show(vm, !vm.missingFromStatusList);
      // This list spells the group in capitals.
      const status = { id: id.replace(GROUP, GROUP.toUpperCase()), name, location };
      return statusOnly ? { ...status, properties: { instanceView: properties.instanceView } } : this.#show(vm, false);
    };
    return { type: "vmList", body: this.page(request, [...this.vms.values()].map(show)) };
  }

  #put(request, name, existing) {
    const { body } = request;
    this.record("vm", body, "create");
    this.checkPreconditions(request, existing?.etag);
    this.checkTags(body.tags);
    if (existing) {
      if (existing.customData !== body.properties.osProfile.customData) {
        throw new Refusal(409, "PropertyChangeNotAllowed", "Changing property 'customData' is not allowed.");
      }
      return this.#patch(request, existing);
    }
    const { customData = "", ...osProfile } = body.properties.osProfile;
    const userData = Buffer.from(customData, "base64");
    const vmSize = SIZES.find((size) => size.toLowerCase() === body.properties.hardwareProfile.vmSize.toLowerCase());
    if (!vmSize) throw new Refusal(409, "SkuNotAvailable", "The requested size is not available here.");
    if (userData.length > 65_535 || userData.toString("base64") !== customData) {
      throw new Refusal(400, "InvalidParameter", "Custom data must be Base64, and at most 87380 characters.");
    }
    const vm = {
      name,
      customData,
      model: { ...body, properties: { ...body.properties, osProfile, hardwareProfile: { vmSize } } },
      vmId: randomUUID(),
      timeCreated: new Date().toISOString(),
      provisioningState: "Creating",
      power: "stopped",
      view: {},
    };
    vm.model.properties.storageProfile = { ...body.properties.storageProfile };
    this.vms.set(name.toLowerCase(), vm);
    this.setTags(name.toLowerCase(), body.tags);
    for (const disk of this.imageDisks) this.addDisk(name.toLowerCase(), disk);
    for (const { id } of attachmentsOf(vm)) this.attachments.add(id);
    const failure = this.lateFailures.shift();
    if (!failure) void this.onBoot?.({ name, userData: userData.toString() });
    const answer = { status: 201, type: "vm", body: this.#show(vm, false) };
    const headers = this.operation(() => {
      if (vm.provisioningState !== "Creating") return { code: "OperationPreempted", message: "It was deleted." };
      Object.assign(vm, { failure, provisioningState: failure ? "Failed" : "Succeeded" });
      vm.power = failure ? undefined : "running";
      return failure;
    });
    return { ...answer, headers };
  }

  #patch(request, vm) {
    this.record("vmUpdate", request.body, "update");
    this.checkPreconditions(request, vm.etag);
    const { tags = vm.tags, properties } = request.body;
    this.checkTags(tags);
    this.setTags(vm.name, tags);
    Object.assign(vm.model.properties.storageProfile, properties?.storageProfile);
    return { type: "vm", body: this.#show(vm, false), headers: this.operation(() => {}) };
  }

  #delete(vm) {
    vm.provisioningState = "Deleting";
    const headers = this.operation(async () => {
      if (vm.deleteFailure) {
        vm.provisioningState = "Failed";
        return vm.deleteFailure;
      }
      await this.onDelete?.({ name: vm.name });
      for (const { id, deleteOption } of attachmentsOf(vm)) if (deleteOption === "Delete") this.attachments.delete(id);
      if (this.vms.get(vm.name) === vm) this.vms.delete(vm.name);
    });
    return { status: 202, headers };
  }

  #deleteDisk(id) {
    if ([...this.vms.values()].flatMap(attachmentsOf).some((attached) => attached.id === id)) {
      throw new Refusal(409, "OperationNotAllowed", "The disk is attached to a virtual machine.");
    }
    if (!this.attachments.has(id)) return { status: 204 };
    return { status: 202, headers: this.operation(() => void this.attachments.delete(id)) };
  }

  #power(vm, action) {
    if (action === "restart" && vm.power !== "running") {
      throw new Refusal(409, "OperationNotAllowed", "A virtual machine that is not running cannot be restarted.");
    }
    const headers = this.operation(() => void Object.assign(vm, { power: "running", boots: (vm.boots ?? 1) + 1 }));
    return { status: 202, headers };
  }

  #show({ name, model, tags, etag, vmId, timeCreated, provisioningState, failure, power, view }, withView) {
    const provisioning = `ProvisioningState/${provisioningState.toLowerCase()}`;
    const statuses = [
      failure
        ? { code: `${provisioning}/${failure.code}`, level: "Error", message: failure.message }
        : { code: provisioning, level: "Info" },
      ...(power ? [{ code: `PowerState/${power}`, level: "Info" }] : []),
    ];
    const instanceView = withView ? { statuses, ...view } : undefined;
    return {
      ...model,
      id: `${GROUP_ID}/providers/Microsoft.Compute/virtualMachines/${name}`,
      type: "Microsoft.Compute/virtualMachines",
      ...{ name, tags, etag },
      properties: { ...model.properties, vmId, timeCreated, provisioningState, instanceView },
    };
  }
}

function attachmentsOf({ vmId, model: { properties } }) {
  const interfaces = properties.networkProfile.networkInterfaceConfigurations.map((nic) => nic.properties);
  const addresses = interfaces
    .flatMap((nic) => nic.ipConfigurations)
    .flatMap((address) => address.properties.publicIPAddressConfiguration?.properties ?? []);
  const { osDisk, dataDisks = [] } = properties.storageProfile;
  const kinds = { disk: [osDisk], data: dataDisks, nic: interfaces, address: addresses };
  return Object.entries(kinds).flatMap(([kind, all]) =>
    all.map(({ deleteOption, managedDisk }, index) => ({
      id: managedDisk?.id ?? `${kind}/${vmId}/${index}`,
      deleteOption,
    })),
  );
}

module.exports = { FakeCompute, SIZES, SSH_KEY, SUBNET_ID };
