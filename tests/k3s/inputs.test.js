const assert = require("node:assert/strict");
const { checkInputs, parseInputs, UNKNOWN } = require("../../dist/inputs/parse");
const { templateOf, usesTlsBootstrap, usesToken } = require("../../dist/lifecycle/model/template");
const { nodePoolInputs } = require("../../dist/resources/pool/inputs");
const { checkK3sInputs } = require("../../dist/resources/pool/joinCheck");
const { isAtVersion } = require("../../dist/support/versions");
const { agentProgram } = require("./standIns");

const HASH = "a".repeat(64);
const inputs = (changes) => ({ size: 1, version: "1.34.3", machine: { local: {} }, join: { k3s: {} }, ...changes });
const k3s = (settings) => ({ join: { k3s: settings } });

function errorsOf(changes) {
  const failures = [...checkInputs(nodePoolInputs, inputs(changes)), ...checkK3sInputs(inputs(changes))];
  return failures.map(({ property, reason }) => `${property}: ${reason}`).join("\n");
}

describe("the inputs of a k3s or RKE2 pool", () => {
  for (const [changes, message] of [
    [k3s({ agentToken: `K10${HASH}::server:hunter2\n` }), /^join.k3s.agentToken: is a server token/],
    [k3s({ agentToken: "K10::server:hunter2" }), /is a server token/],
    [{ join: { rke2: { agentToken: "server:hunter2" } } }, /is a server token.*rke2\/server\/agent-token/],
    [k3s({ agentToken: "K10abc::node:hunter2" }), /is not a whole token/],
    [k3s({ agentToken: "hunter2\nhunter2" }), /is one word/],
    [k3s({ agentToken: " " }), /is one word/],
    [k3s({ config: { token: "hunter2" } }), /^join.k3s.config.token: cannot be set here: use `agentToken`/],
    [k3s({ config: { "node-label": ["a=b"] } }), /use `labels`/],
    [k3s({ config: { "tls-san": "a" } }), /is not an option of the k3s agent.*node-ip.*config.yaml.d/],
    [{ join: { rke2: { config: { "flannel-iface": "eth1" } } } }, /is not an option of the RKE2 agent/],
    [k3s({ config: { "node-ip": { a: 1 } } }), /^join.k3s.config\["node-ip"\]: expected text/],
    [{ join: { rke2: { server: "https://10.0.0.1:6443" } } }, /^join.rke2.server: .*9345/],
    [{ version: "1.34" }, /^version: join.k3s needs the patch number/],
    [{ version: "1.26.15" }, /^version: join.k3s needs 1.27/],
    [{ version: "v1.34.3+rke2r1" }, /^version: .*use join.rke2, or write "1.34.3"/],
    [{ version: "v1.34.3+k3s1", join: undefined }, /^version: .*use join.k3s/],
    ...["1.34+k3s1", "1.34.3-k3s1", "1.34.3+k3s", "v1.34.3-rc1+k3s1"].map((version) => [
      { version },
      /^version: expected/,
    ]),
    [{ version: "1.31.9", kubelet: { config: { maxPods: 9 } } }, /^kubelet.config: needs k3s 1.32/],
    [{ kubelet: { approveServingCertificates: true } }, /^kubelet.approveServingCertificates: /],
  ]) {
    it(`refuse ${JSON.stringify(changes)}`, () => {
      assert.match(errorsOf(changes), message);
      assert.doesNotMatch(errorsOf(changes), /hunter2/);
    });
  }

  it("pass while parts of them are unknown", () => {
    const version = "v1.34.3+k3s1";
    for (const changes of [
      { version, join: UNKNOWN },
      { version, ...k3s(UNKNOWN) },
      { version: UNKNOWN, kubelet: { config: { maxPods: 9 } } },
      { version, ...k3s({ agentToken: UNKNOWN, server: UNKNOWN, config: { v: UNKNOWN } }) },
    ]) {
      assert.equal(errorsOf(changes), "");
    }
  });

  for (const program of ["k3s", "rke2"]) {
    it(`accept only options that the ${program} agent has`, () => {
      const accepted = /accepted: (.*?)\. /.exec(errorsOf({ join: { [program]: { config: { other: 1 } } } }))[1];
      const source = agentProgram(program, "");
      const flags = [/FLAGS = """([^"]*)/, new RegExp(`"${program}": """([^"]*)`)].flatMap((part) =>
        part.exec(source)[1].split(/\s+/),
      );
      assert.deepEqual(
        accepted.split(", ").filter((option) => !flags.includes(option)),
        [],
      );
    });
  }

  it("have a revision without the agent token or the version", () => {
    const template = (changes) => templateOf(parseInputs(nodePoolInputs, inputs(changes)), { local: {} }, {});
    const [plain, withToken] = [template(), template({ version: "v1.34.4+k3s2", ...k3s({ agentToken: "a" }) })];
    assert.equal(withToken.revision, plain.revision);
    for (const other of [{ join: { rke2: {} } }, k3s({ config: { selinux: true } })]) {
      assert.notEqual(template(other).revision, plain.revision);
    }
    assert.deepEqual([usesToken(plain), usesToken(withToken), usesTlsBootstrap(plain)], [true, false, false]);
  });

  it("compare a Node's suffix only if `version` has one", () => {
    const matches = (wanted) => isAtVersion("v1.34.3+k3s10", wanted);
    const wanted = ["1.34", "1.34.3", "1.34.3+k3s10", "1.34.3+k3s1", "1.34.4+k3s10", "1.34.3+rke2r10"];
    assert.deepEqual(wanted.filter(matches), wanted.slice(0, 3));
  });
});
