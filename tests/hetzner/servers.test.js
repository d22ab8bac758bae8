const assert = require("node:assert/strict");
const { inspect } = require("node:util");
const { checkProvider, sampleRequest } = require("pulumi-muster/testing");
const { deleteUndrained } = require("../../dist/lifecycle/pool/destroy.js");
const { systemClock } = require("../../dist/support/clock.js");
const { eventually } = require("../support/eventually.js");
const { refusal } = require("./fakeHetzner.js");
const { ATTACHED, SNAPSHOT, create, signal, useFakeHetzner } = require("./harness.js");

const CREATE = /^POST \/v1\/servers$/;
const NOT_READY = { status: "unhealthy", reason: "NodeNotReady", message: "Ready has been False for 9m" };

describe("hetzner: servers", () => {
  const { fake, provider } = useFakeHetzner();
  const serverOf = ({ name }) => fake.project.find("servers", name);
  const answer = (pattern, respond) =>
    (fake.intercept = (request, serve) => (pattern.test(request.line) ? respond(serve, request) : serve()));
  const copy = (original, name) => {
    const server = { ...structuredClone(original), id: fake.project.nextId++, name };
    fake.project.servers.push(server);
    return server;
  };

  it("passes the conformance suite", async () => {
    const { skipped } = await checkProvider({
      provider: () => provider({ networkId: ATTACHED.networkId }),
      failNextCreate: () => (fake.project.failures.start_server = [{ code: "action_failed", message: "it failed" }]),
      async copyMachine(machine) {
        const server = copy(serverOf(machine), "a-copy");
        return () => fake.project.servers.includes(server) && !!fake.project.delete(server);
      },
      machines: 51,
    });
    assert.deepEqual([Object.keys(skipped), fake.names()], [[], []]);
  });

  it("orders an IPv6-only server from a snapshot, with everything attached and the user data as it is", async () => {
    const settings = { ...ATTACHED, image: Number(SNAPSHOT), serverTypes: ["cx33"], publicIpv4: "false" };
    const request = sampleRequest({ placement: { zone: "nbg1", size: "cx33" } });
    request.join.userData = "#!/bin/sh\necho '\"$(ü)\\'\n";
    const machine = await create(provider({ ...settings, sshKeys: ["admin", 1004] }), request);
    const { labels, ...body } = fake.sent(CREATE)[0].body;
    assert.deepEqual(body, {
      ...{ name: request.name, server_type: "cx33", location: "nbg1", image: 1005, ssh_keys: [1004] },
      ...{ networks: [1001], firewalls: [{ firewall: 1002 }], placement_group: 1003, start_after_create: true },
      public_net: { enable_ipv4: false, enable_ipv6: true },
      user_data: request.join.userData,
    });
    assert.equal(labels["muster-owner"], request.owner);
    assert.deepEqual(machine.addresses, ["10.0.1.100", "2001:db8:1:1100::1"]);
  });

  it("takes the image of the types' architecture, also when it is deprecated", async () => {
    assert.equal(serverOf(await create(provider({ serverTypes: ["cax11"] }))).image.id, 12);
    assert.equal(serverOf(await create(provider({ image: "debian-11" }))).image.id, 14);
  });

  for (const when of ["early", "late"]) {
    it(`reports no capacity when a stock-out shows ${when}`, async () => {
      fake.project.soldOut = () => when;
      await assert.rejects(create(provider()), { code: "NoCapacity", message: /resource_unavailable/ });
      assert.deepEqual(fake.names(), []);
    });
  }

  it("reports no capacity for a retired type, without an order", async () => {
    await assert.rejects(create(provider({ serverTypes: ["cx22"] })), { code: "NoCapacity", message: /was retired/ });
    assert.deepEqual(fake.sent(CREATE), []);
  });

  for (const [status, theirs, message, code, advice] of [
    [422, "placement_error", "no host", "NoCapacity", /no host/],
    [422, "invalid_input", "unsupported location for server type", "NoCapacity", /unsupported/],
    [403, "resource_limit_exceeded", "dedicated core limit exceeded", "NoCapacity", /core limit/],
    [403, "resource_limit_exceeded", "server limit exceeded", "QuotaExceeded", /rollout.maxSurge to 0/],
    [403, "token_readonly", "read only", "AccessDenied", /machine.hetzner.token .* read and write/],
    [429, "rate_limit_exceeded", "limit reached", "Throttled", /shares one rate limit/],
  ]) {
    it(`reads "${message}" as ${code}`, async () => {
      answer(CREATE, () => refusal(status, theirs, message));
      await assert.rejects(create(provider()), { code, message: advice });
    });
  }

  it("quotes neither token nor user data from an error", async () => {
    const request = sampleRequest();
    const fields = [{ name: "user_data", messages: [request.join.userData] }];
    answer(CREATE, () => refusal(422, "invalid_input", `bad request of ${fake.token}`, { fields }));
    await assert.rejects(create(provider(), request), (error) => {
      assert.match(error.message, /bad request of \[hidden\]; user_data: \[hidden\]/);
      return ![fake.token, request.join.token].some((secret) => inspect(error, { depth: 9 }).includes(secret));
    });
  });

  for (const serverLimit of [Infinity, 1]) {
    it(`adopts the server of a create whose answer was lost, with a limit of ${serverLimit}`, async () => {
      fake.project.serverLimit = serverLimit;
      answer(CREATE, (serve) => (fake.sent(CREATE).length === 1 ? void serve() : serve()));
      const { name } = await create(provider());
      assert.deepEqual([fake.names(), fake.sent(CREATE).length], [[name], 2]);
    });
  }

  it("fails an adopted server whose network was not attached", async () => {
    const request = sampleRequest();
    fake.project.failures.attach_to_network = [{ code: "no_subnet_available", message: "no IP is left" }];
    await provider(ATTACHED).beginCreate(request, signal);
    await eventually("it runs", () => serverOf(request).status === "running");
    await assert.rejects(create(provider(ATTACHED), request), /attach_to_network failed: no IP is left/);
  });

  it("keeps a renamed server, and leaves a copy alone although that has taken its name", async () => {
    const machine = await create(provider());
    const original = Object.assign(serverOf(machine), { name: "renamed" });
    const impostor = copy(original, machine.name);
    assert.deepEqual(await provider().list(machine.owner, signal), [machine]);
    await provider().delete({ ...machine, providerId: undefined }, signal);
    assert.deepEqual(fake.project.servers, [impostor]);
  });

  it("keeps a renamed server whose create was interrupted, or could not label it at first", async () => {
    const owner = "owner";
    const interrupted = await provider().beginCreate(sampleRequest({ owner }), signal);
    const locked = [refusal(423, "locked", "the server is locked")];
    answer(/^PUT/, (serve) => locked.shift() ?? serve());
    const late = await create(provider(), { owner });
    for (const server of fake.project.servers) server.name += "-renamed";
    const listed = await provider().list(owner, signal);
    assert.deepEqual(
      listed.map(({ name }) => name),
      [late.name, interrupted.name],
    );
  });

  it("lists a machine wherever it is, whatever the settings say now", async () => {
    const machine = await create(provider());
    const moved = provider({ locations: ["ash"], serverTypes: ["gone1"], image: "gone" });
    assert.deepEqual(await moved.list(machine.owner, signal), [machine]);
  });

  it("gives no list from which a delete between two pages has dropped a server", async () => {
    const owner = "owner";
    const making = provider();
    await Promise.all(Array.from({ length: 51 }, () => create(making, { owner })));
    answer(/^GET \/v1\/servers$/, (serve, { query }) => {
      if (query.get("page") === "2" && fake.project.servers.length === 51) fake.project.servers.pop();
      return serve();
    });
    await assert.rejects(provider().list(owner, signal), { code: "Throttled" });
    assert.equal((await provider().list(owner, signal)).length, 50);
  });

  for (const [status, text] of [
    [404, "<html>Not Found</html>"],
    [200, "<html>Sign in</html>"],
    [200, "{}"],
    [302, ""],
  ]) {
    it(`does not take a proxy's ${status} ${text} for a server that is gone`, async () => {
      const machine = await create(provider());
      answer(/./, () => ({ status, text }));
      await assert.rejects(provider().list(machine.owner, signal), /Cannot list/);
      await assert.rejects(provider().delete(machine, signal), /Cannot delete/);
    });
  }

  it("rides out a short outage and a short throttling", async () => {
    const answers = [{ status: 502, text: "Bad Gateway" }, undefined, refusal(429, "rate_limit_exceeded", "slow")];
    answer(/./, (serve) => (answers.length > 0 ? answers.shift() : serve()));
    assert.deepEqual(await provider().list("owner", signal), []);
    assert.equal(fake.requests.length, 4);
  });

  it("deletes a locked server once it is free, and waits until Hetzner has finished", async () => {
    const machine = await create(provider());
    const server = Object.assign(serverOf(machine), { locked: true });
    const { promise, resolve } = Promise.withResolvers();
    fake.project.held = promise;
    const deleted = provider()
      .delete(machine, signal)
      .then(() => fake.project.actionsOf(server).at(-1).status);
    await eventually("the delete is sent again", () => fake.sent(/^DELETE/).length > 1);
    server.locked = false;
    await eventually("it is not listed", () => fake.names().length === 0);
    resolve();
    assert.equal(await deleted, "success");
  });

  it("deletes the servers of a cluster that has gone with its network, but not under another project's token", async () => {
    const machine = await create(provider(ATTACHED));
    const vault = { current: "a", settings: { a: {} }, scope: await provider(ATTACHED).scope(signal) };
    const destroy = (token) =>
      deleteUndrained(
        { clock: systemClock, signal, log: { warn() {} }, openProvider: () => provider({ ...ATTACHED, token }) },
        { owner: machine.owner, vault, machines: [machine] },
      );
    fake.project.networks = [];
    await assert.rejects(
      destroy(fake.newToken({ otherProject: true })),
      /has no network 1001.* No machine was deleted/,
    );
    await destroy(fake.newToken());
    assert.deepEqual(fake.names(), []);
  });

  it("says how to delete a protected server", async () => {
    const machine = await create(provider());
    serverOf(machine).protection.delete = true;
    await assert.rejects(provider().delete(machine, signal), /Turn off the server's delete protection/);
  });

  it("fails to delete a server that has lost its labels", async () => {
    const machine = await create(provider());
    serverOf(machine).labels = {};
    await assert.rejects(provider().delete(machine, signal), /no longer has this pool's muster- tags/);
  });

  it("changes its own labels on a live server once that is not locked, and keeps other people's", async () => {
    const machine = await create(provider({ labels: { team: "shop", old: "" } }));
    serverOf(machine).labels.theirs = "kept";
    const locked = [refusal(423, "locked", "the server is locked")];
    answer(/^PUT/, (serve) => locked.shift() ?? serve());
    await provider({ labels: { team: "pay" } }).update(machine, signal);
    const { team, old, theirs } = serverOf(machine).labels;
    assert.deepEqual([team, old, theirs], ["pay", undefined, "kept"]);
  });

  it("resets a running server, and starts one that is off", async () => {
    const machine = await create(provider());
    await provider().restart(machine, signal);
    serverOf(machine).status = "off";
    await provider().restart(machine, signal);
    const verbs = fake.sent(/^POST .*actions/).map(({ pathname }) => pathname.split("/").at(-1));
    assert.deepEqual([verbs, serverOf(machine).status], [["reset", "poweron"], "running"]);
  });

  it("calls only a server that is off stopped, holds repair during a migration, and names a blocked address", async () => {
    const { name, owner } = await create(provider());
    async function look(status, ofNode = NOT_READY) {
      serverOf({ name }).status = status;
      const [machine] = await provider().list(owner, signal);
      return { state: machine.state, ...(await provider().onHealthCheck({ machine, signal }, async () => ofNode)) };
    }
    assert.deepEqual([(await look("off")).state, (await look("stopping")).state], ["stopped", "unknown"]);
    assert.equal((await look("migrating")).status, "unknown");
    assert.equal((await look("migrating", { status: "healthy" })).status, "healthy");
    serverOf({ name }).public_net.ipv4.blocked = true;
    assert.match((await look("running")).message, /False for 9m; Hetzner has blocked 192\.0\.2\.100$/);
  });
});
