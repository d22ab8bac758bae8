// The real lifecycle and provider on the simulation's clock and cluster, so that every request of a rollout is counted.
const assert = require("node:assert/strict");
const { systemClock } = require("../../dist/support/clock.js");
const { guardSockets } = require("../clouds/socketGuard.js");
const { assertSucceeded } = require("../simulation/outcome.js");
const { SPEC } = require("../simulation/pools.js");
const { World } = require("../simulation/world/index.js");
const { FakeHetzner, RATE_LIMIT } = require("./fakeHetzner.js");
const { SETTINGS, openProvider, signal } = require("./harness.js");

const SIZE = 100;

/** Each Hetzner server gets a simulated machine, whose kubelet joins. */
function connect(durations) {
  const launches = new Map();
  let latest;
  function provider(simulated) {
    const real = openProvider({ endpoint: "https://hetzner.invalid/v1", token: fake.token, networkId: "1001" });
    latest = simulated;
    const beginCreate = (request, signal) => {
      launches.set(request.name, request);
      return real.beginCreate(request, signal);
    };
    return { ...real, beginCreate };
  }
  const world = new World(1, { traits: { zones: SETTINGS.locations }, sabotage: { provider } });
  const { clock } = world;
  const onBoot = ({ name }) => latest.beginCreate(launches.get(name), signal);
  const fake = new FakeHetzner({ clock, durations, onBoot, onDelete: ({ name }) => latest.delete({ name }, signal) });
  Object.assign(systemClock, { now: () => clock.now(), after: (ms, callback) => clock.after(ms, callback) });
  globalThis.fetch = async (url, { method, headers, body }) => {
    await clock.sleep(100);
    const { status, text } = fake.answer(method, url, headers.authorization, body);
    return { status, text: async () => text };
  };
  return { world, fake };
}

describe("hetzner: replacing 100 machines", () => {
  const real = { clock: { ...systemClock }, fetch };
  guardSockets(() => []);
  afterEach(() => {
    Object.assign(systemClock, real.clock);
    globalThis.fetch = real.fetch;
  });

  for (const [maxSurge, seconds] of [
    [1, 20],
    ["10%", 20],
    ["100%", 180],
  ]) {
    it(`takes under half of an hour's requests with a surge of ${maxSurge} and creates of ${seconds}s`, async () => {
      const { world, fake } = connect({ create: seconds * 1000, start: 5000, delete: 10_000 });
      await world.play(async ({ stack, clock }) => {
        const spec = { ...SPEC, size: SIZE, maxSurge, joinTimeout: "15m" };
        assertSucceeded(await stack.up(spec));
        const old = fake.names();
        await clock.sleep(3_600_000);
        fake.requests.length = 0;
        assertSucceeded(await stack.up({ ...spec, version: "1.34.3" }));
        assert.equal(fake.names().filter((name) => !old.includes(name)).length, SIZE);
        assert.equal(fake.names().length, SIZE);
        assert.ok(fake.requests.length < RATE_LIMIT / 2, `${fake.requests.length} requests`);
      });
    });
  }
});
