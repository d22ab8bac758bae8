const assert = require("node:assert/strict");
const { sampleRequest } = require("pulumi-muster/testing");
const { parseInputs } = require("../../dist/inputs/parse");
const { guardSockets } = require("../clouds/socketGuard");

const { signal } = new AbortController();

/** What a built-in provider is told about the run, with this stack configuration. */
function runWith(config = {}) {
  return { stackSetting: (key) => config[key], cluster: { uid: "uid", server: "https://127.0.0.1:1", kubeconfig: "" } };
}

function parseSettings(kind, inputs) {
  return parseInputs(require(`../../dist/providers/${kind}/settings`)[`${kind}Settings`], inputs);
}

/** Call inside a `describe`. Each test gets an empty cloud, its static token, and no other socket. */
function useFake(kind, fake, otherUrls = () => []) {
  before(() => fake.start());
  after(() => fake.stop());
  guardSockets(() => [fake.url, ...otherUrls()]);
  beforeEach(() => {
    fake.reset();
    Object.assign(process.env, fake.env);
  });
  const provider = (overrides) =>
    require(`../../dist/providers/${kind}`).createProvider(parseSettings(kind, fake.machine(overrides)), runWith());
  const begin = (request = sampleRequest(), overrides = {}) => provider(overrides).beginCreate(request, signal);
  const create = async (request, overrides) => (await begin(request, overrides)).wait(signal);
  return { provider, begin, create };
}

function failureOf(promise) {
  return promise.then(
    () => assert.fail("it should have failed"),
    (error) => error,
  );
}

module.exports = { failureOf, parseSettings, runWith, signal, useFake };
