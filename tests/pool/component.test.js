const assert = require("node:assert/strict");
const pulumi = require("@pulumi/pulumi");
const { NodePool } = require("pulumi-muster");

const KUBECONFIG = JSON.stringify({
  "current-context": "one",
  clusters: ["one", "two"].map((name) => ({ name, cluster: { server: `https://${name}.example.com` } })),
  contexts: ["one", "two"].map((name) => ({ name, context: { cluster: name } })),
});
const base = { kubeconfig: KUBECONFIG, size: 1, version: "1.34.3", machine: { local: {} } };
const valueOf = (output) => new Promise((resolve) => output.apply(resolve));

describe("the NodePool component, under mocks", () => {
  let declared;
  beforeEach(() => {
    declared = [];
    const newResource = (resource) => (declared.push(resource), { id: resource.name, state: resource.inputs });
    return pulumi.runtime.setMocks({ newResource, call: () => ({}) }, "muster", "test", false);
  });
  const inputsOf = (pattern) => declared.filter(({ type }) => pattern.test(type)).map(({ inputs }) => inputs);

  it("makes a Kubernetes provider on the chosen context, once, and only on first use", async () => {
    const pool = new NodePool("workers", { ...base, context: "two" });
    await valueOf(pool.kubeconfig);
    assert.deepEqual(inputsOf(/kubernetes/), []);
    assert.equal(pool.provider, pool.provider);
    await valueOf(pool.provider.urn);
    const [{ kubeconfig }] = inputsOf(/^pulumi:providers:kubernetes$/);
    assert.ok(pulumi.runtime.isRpcSecret(kubeconfig));
    assert.match(kubeconfig.value, /server: https:\/\/two.example.com/);
  });

  it("makes credentials secret although the program gave them as plain text", async () => {
    const ssh = {
      hosts: pulumi.output([{ address: "a.example.com", password: "one" }]),
      password: "two",
      user: "admin",
    };
    await valueOf(new NodePool("workers", { ...base, machine: { ssh } }).kubeconfig);
    const [inputs] = inputsOf(/:Pool$/);
    const visible = JSON.stringify(inputs, (_, value) => (pulumi.runtime.isRpcSecret(value) ? "[secret]" : value));
    assert.doesNotMatch(visible, /"one"|"two"|one.example.com/);
    assert.match(JSON.stringify(inputs), /"two"/);
  });

  it("stores a provider text that names no path, so that later releases serve old stacks", async () => {
    await valueOf(new NodePool("workers", base).kubeconfig);
    assert.equal(
      inputsOf(/^pulumi-nodejs:dynamic\/muster:Pool$/)[0].__provider,
      'exports.handler = () => require("node:module").createRequire(process.cwd() + "/")("pulumi-muster/runtime").dynamicProvider("Pool");',
    );
  });

  it("refuses a bad input by the pool's name and the property's path", () => {
    assert.throws(
      () => new NodePool("workers", { ...base, rollout: { maxSurge: -1 } }),
      /workers: rollout.maxSurge: expected/,
    );
  });
});
