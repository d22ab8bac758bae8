const assert = require("node:assert/strict");
const { parseInputs } = require("../../dist/inputs/parse.js");
const { createProvider } = require("../../dist/providers/gcp/index.js");
const { gcpSettings } = require("../../dist/providers/gcp/settings.js");
const { guardSockets } = require("../clouds/socketGuard.js");
const { PROJECT, TOKEN, startFakeCompute } = require("./fakeCompute.js");

const ZONES = ["europe-west4-a", "europe-west4-b"];
const signal = new AbortController().signal;
const stackOf = (values) => ({ stackSetting: (key) => values[key] });

/** Call inside a `describe`. Each test gets an empty project, and fails if a shape departs from the definition. */
function useFakeCompute(otherUrls = () => []) {
  const harness = {
    settings: (overrides) =>
      parseInputs(gcpSettings, {
        endpoint: harness.fake.url,
        project: PROJECT,
        zones: ZONES,
        machineTypes: ["e2-standard-2"],
        image: "node-1",
        ...overrides,
      }),
    provider: (overrides, stack) =>
      createProvider(harness.settings(overrides), stackOf({ "gcp:accessToken": TOKEN, ...stack })),
    /** The body of the latest insert. */
    sent: () => harness.fake.callsOf("instances.insert").at(-1).body,
  };
  before(async () => (harness.fake = await startFakeCompute()));
  guardSockets(() => [harness.fake.url, ...otherUrls()]);
  beforeEach(() => harness.fake.reset());
  afterEach(() => assert.deepEqual(harness.fake.problems, []));
  after(() => harness.fake.stop());
  return harness;
}

async function create(provider, request) {
  return (await provider.beginCreate(request, signal)).wait(signal);
}

module.exports = { PROJECT, TOKEN, ZONES, create, signal, stackOf, useFakeCompute };
