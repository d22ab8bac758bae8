const { sampleRequest } = require("pulumi-muster/testing");
const { parseInputs } = require("../../dist/inputs/parse.js");
const { createProvider } = require("../../dist/providers/hetzner/index.js");
const { hetznerSettings } = require("../../dist/providers/hetzner/settings.js");
const { systemClock } = require("../../dist/support/clock.js");
const { guardSockets } = require("../clouds/socketGuard.js");
const { FakeHetzner } = require("./fakeHetzner.js");

const SETTINGS = { serverTypes: ["cx23"], locations: ["fsn1", "nbg1"], image: "debian-13", sshKeys: ["admin"] };
/** The fake project's own. */
const ATTACHED = { networkId: "1001", firewallIds: ["1002"], placementGroupId: "1003" };
const SNAPSHOT = "1005";
const LONGEST_PAUSE_MS = 15_000;
const signal = new AbortController().signal;

function openProvider(settings, stack = {}) {
  return createProvider(parseInputs(hetznerSettings, { ...SETTINGS, ...settings }), {
    stackSetting: (key) => stack[key],
  });
}

/** Call inside a `describe`. Each test gets an empty project and a new token, and pauses take no time. */
function useFakeHetzner() {
  const fake = new FakeHetzner();
  const realAfter = systemClock.after;
  before(() => fake.start());
  guardSockets(() => [fake.url]);
  beforeEach(() => {
    fake.reset();
    systemClock.after = (ms, callback) => realAfter(ms > LONGEST_PAUSE_MS ? ms : 5, callback);
  });
  afterEach(() => void (systemClock.after = realAfter));
  after(() => fake.stop());
  const provider = (settings, stack) => openProvider({ endpoint: fake.url, token: fake.token, ...settings }, stack);
  return { fake, provider };
}

async function create(provider, overrides) {
  return (await provider.beginCreate(sampleRequest(overrides), signal)).wait(signal);
}

module.exports = { ATTACHED, SETTINGS, SNAPSHOT, create, openProvider, signal, useFakeHetzner };
