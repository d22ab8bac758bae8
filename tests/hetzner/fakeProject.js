// One Hetzner Cloud project: its servers, and the actions that change them some time after they were asked for.
const { newCatalog } = require("./catalog.js");

const LABEL_VALUE = /^([a-z0-9]([\w.-]{0,61}[a-z0-9])?)?$/i;
const MOST_USER_DATA = 32 * 1024;

class Refusal extends Error {
  constructor(status, code, message, details = {}) {
    super(message);
    Object.assign(this, { status, code, details });
  }
}

const invalid = (name, message) =>
  new Refusal(422, "invalid_input", `invalid input in field '${name}'`, { fields: [{ name, messages: [message] }] });

class FakeProject {
  servers = [];
  actions = [];
  /** `early` refuses a create, and `late` accepts it and fails its action. */
  soldOut = () => undefined;
  /** The errors with which the next actions of a command end. */
  failures = {};
  serverLimit = Infinity;
  /** While it is a promise, no action ends. */
  held;

  constructor(base, { clock, durations, onBoot, onDelete }) {
    Object.assign(this, newCatalog(base), { clock, durations, onBoot, onDelete, nextId: base + 100 });
  }

  find(collection, idOrName) {
    return this[collection].find(({ id, name }) => `${id}` === `${idOrName}` || name === idOrName);
  }

  create(body) {
    const need = (collection, field, reference) => {
      const found = this.find(collection, reference);
      if (!found) throw invalid(field, `${reference} not found`);
      return found;
    };
    const type = need("server_types", "server_type", body.server_type);
    const location = need("locations", "location", body.location);
    const image = need("images", "image", body.image);
    const networks = (body.networks ?? []).map((id) => need("networks", "networks", id));
    const firewalls = (body.firewalls ?? []).map(({ firewall }) => need("firewalls", "firewalls", firewall));
    const keys = (body.ssh_keys ?? []).map((key) => need("ssh_keys", "ssh_keys", key));
    const group = body.placement_group ? need("placement_groups", "placement_group", body.placement_group) : null;
    const { enable_ipv4: ipv4 = true, enable_ipv6: ipv6 = true } = body.public_net ?? {};
    if (!/^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$/i.test(body.name)) throw invalid("name", "is no hostname");
    if (image.architecture !== type.architecture) throw invalid("image", "has another architecture");
    if (Buffer.byteLength(body.user_data ?? "") > MOST_USER_DATA) throw invalid("user_data", "is too long");
    checkLabels(body.labels);
    const offer = type.locations.find(({ name }) => name === location.name);
    if (!offer || Date.parse(offer.deprecation?.unavailable_after) < this.clock.now()) {
      throw new Refusal(422, "invalid_input", "unsupported location for server type");
    }
    // The order of these three is not documented. This one is the hardest on a create that is sent twice.
    const soldOut = this.soldOut({ size: type.name, zone: location.name });
    if (soldOut === "early") throw new Refusal(412, "resource_unavailable", "error during placement");
    if (this.servers.length >= this.serverLimit) {
      throw new Refusal(403, "resource_limit_exceeded", "server limit exceeded");
    }
    if (this.find("servers", body.name)) throw new Refusal(409, "uniqueness_error", "server name is already used");

    const id = this.nextId++;
    const host = id % 250;
    const server = {
      ...{ id, name: body.name, status: "initializing", created: this.#now(), labels: body.labels ?? {} },
      ...{ server_type: type, location, image, iso: null, placement_group: group, primary_disk_size: type.disk },
      ...{ locked: false, rescue_enabled: false, backup_window: null, protection: { delete: false, rebuild: false } },
      ...{ included_traffic: 0, ingoing_traffic: 0, outgoing_traffic: 0, private_net: [] },
      public_net: {
        ipv4: ipv4 ? { id, ip: `192.0.2.${host}`, blocked: false, dns_ptr: "" } : null,
        ipv6: ipv6 ? { id, ip: `2001:db8:1:${id % 9999}::/64`, blocked: false, dns_ptr: [] } : null,
        firewalls: firewalls.map((firewall) => ({ id: firewall.id, status: "applied" })),
        floating_ips: [],
      },
    };
    this.servers.push(server);
    const error = soldOut && { code: "resource_unavailable", message: "error during placement" };
    const exists = () => this.servers.includes(server);
    const made = (failed) => failed && this.#remove(server);
    const attach = (network) => (failed) =>
      failed || server.private_net.push({ network: network.id, ip: `10.0.1.${host}`, alias_ips: [] });
    const boot = (failed) => {
      if (failed || !exists()) return;
      server.status = "running";
      this.onBoot?.({ name: server.name, userData: body.user_data, metaData: { "instance-id": `${id}` } });
    };
    const { create, start } = this.durations;
    return {
      server,
      action: this.#begin(server, "create_server", create, made, error),
      next_actions: [
        ...networks.map((network) => this.#begin(server, "attach_to_network", create, attach(network))),
        this.#begin(server, "start_server", create + start, boot),
      ],
      root_password: keys.length > 0 ? null : "a-root-password",
    };
  }

  update(server, { name = server.name, labels = server.labels }) {
    checkLabels(labels);
    return { server: Object.assign(server, { name, labels }) };
  }

  delete(server) {
    this.#requireUnlocked(server);
    if (server.protection.delete) throw new Refusal(423, "protected", "server deletion is protected");
    this.#remove(server);
    this.onDelete?.(server);
    return { action: this.#begin(server, "delete_server", this.durations.delete, () => {}) };
  }

  power(server, verb) {
    this.#requireUnlocked(server);
    const command = { reset: "reset_server", poweron: "start_server" }[verb];
    return { action: this.#begin(server, command, this.durations.start, () => (server.status = "running")) };
  }

  actionsOf({ id }) {
    return this.actions.filter(({ resources }) => resources[0].id === id);
  }

  #requireUnlocked(server) {
    if (server.locked) throw new Refusal(423, "locked", "cannot perform operation because server is locked");
  }

  #remove(server) {
    this.servers = this.servers.filter((other) => other !== server);
  }

  #now() {
    return new Date(this.clock.now()).toISOString();
  }

  #begin(server, command, ms, onEnd, error = this.failures[command]?.shift()) {
    const action = {
      ...{ id: this.nextId++, command, status: "running", progress: 0, started: this.#now() },
      ...{ finished: null, error: null, resources: [{ id: server.id, type: "server" }] },
    };
    this.actions.push(action);
    server.locked = true;
    this.clock.after(ms, async () => {
      await this.held;
      const status = error ? "error" : "success";
      Object.assign(action, { status, progress: 100, finished: this.#now(), error: error ?? null });
      server.locked = this.actionsOf(server).some((other) => other.status === "running");
      onEnd(!!error);
    });
    return action;
  }
}

function checkLabels(labels = {}) {
  for (const [key, value] of Object.entries(labels)) {
    if (!key.split("/").every((part) => LABEL_VALUE.test(part)) || !LABEL_VALUE.test(value)) {
      throw invalid("labels", `${key} is not correctly formatted`);
    }
  }
}

module.exports = { FakeProject, Refusal };
