// What changes while the cloud throttles a call. The referee judges each of these stories too.
const assert = require("node:assert/strict");
const { assertInOrder, assertSucceeded } = require("./outcome.js");
const { withPool } = require("./pools.js");
const { Person } = require("./story/person.js");
const { cloudError } = require("./world/provider.js");

const PAUSE_MS = 15_000;
const pauses = {
  "the pool": () => Promise.reject(Object.assign(cloudError("slow down", "Throttled"), { retryAfterMs: PAUSE_MS })),
  "the provider": ({ clock }, signal, send) => clock.sleep(PAUSE_MS).then(() => (signal.throwIfAborted(), send())),
};

/** Plays a story in which `meanwhile` happens during the pause before the first call of `method` is sent again. */
function withThrottled({ method, waiter = "the pool", meanwhile, ...options }, story) {
  let intercept;
  const sent = [];
  const provider = (real) => ({
    ...real,
    [method]: (info, signal) => {
      const send = () => (sent.push(info.name), real[method](info, signal));
      return intercept ? intercept(info, signal, send) : send();
    },
  });
  return withPool({ spec: { maxSurge: 0 }, sabotage: { provider }, ...options }, (world, spec) => {
    intercept = ({ name }, signal, send) => {
      intercept = undefined;
      world.clock.after(1000, () => meanwhile(world, world.cloud.machines.get(name)));
      return pauses[waiter](world, signal, send);
    };
    return story(world, spec, sent);
  });
}

function putBackToUse(world, machine) {
  new Person(world).uncordon(machine);
  world.cluster.workloads.deploy("api", { replicas: 8 });
}

describe("a throttled delete", () => {
  const heal = (world, machine) => world.cloud.heal(machine);

  it("waits for a drain if the kubelet registers again", () =>
    withThrottled({ method: "delete", meanwhile: heal }, async (world, spec) => {
      world.cloud.harm(world.cloud.all()[0], "nodeDeleted");
      await world.clock.sleep(30_000);
      assertSucceeded(await world.stack.up(spec));
      assertInOrder(world, spec);
    }));

  for (const waiter of Object.keys(pauses)) {
    it(`waits for another drain if someone uncordons the Node while ${waiter} backs off`, () =>
      withThrottled({ method: "delete", waiter, meanwhile: putBackToUse }, async (world, spec) => {
        assertSucceeded(await world.stack.up({ ...spec, image: "second" }));
        assertInOrder(world, { ...spec, image: "second" });
      }));
  }

  it("waits for the checks and the soak again if someone uncordons the Node", () =>
    withThrottled({ method: "delete", meanwhile: putBackToUse }, async (world, spec) => {
      const checks = [{ name: "errors", prometheus: { url: "http://prometheus.invalid", query: "e", max: 0 } }];
      const next = { ...spec, image: "second", stable: spec, rollout: { checks, soak: "20s" } };
      assertSucceeded(await world.stack.up(next));
      assertInOrder(world, next);
    }));

  it("is finished if it had landed when someone uncordoned the Node", async () => {
    for (let seed = 1; seed <= 10; seed++) {
      await withPool({ seed, delays: { delete: [300, 5000] } }, async (world, spec) => {
        const up = world.stack.up({ ...spec, image: "second" });
        const going = () => world.cloud.all().find(({ state }) => state === "deleting");
        while (!going()) await world.clock.sleep(100);
        putBackToUse(world, going());
        assertSucceeded(await up);
        assertInOrder(world, { ...spec, image: "second" });
      });
    }
  });
});

describe("a throttled restart", () => {
  const withHarmed = (harm, meanwhile, story) =>
    withThrottled(
      { method: "restart", meanwhile, traits: { restarts: true, checksHealth: true } },
      async (world, spec, sent) => {
        const [machine] = world.cloud.all();
        world.cloud.harm(machine, harm);
        await world.clock.sleep(60_000);
        assertSucceeded(await world.stack.up(spec));
        assertInOrder(world, spec);
        story(machine, sent);
      },
    );

  it("does not reset a machine that someone has started", () =>
    withHarmed(
      "stopped",
      (world, machine) => world.cloud.restart(machine),
      (_, sent) => assert.deepEqual(sent, []),
    ));

  it("waits for another drain if someone uncordons the Node", () =>
    withHarmed("impaired", putBackToUse, ({ name }, sent) => assert.deepEqual(sent, [name])));
});
