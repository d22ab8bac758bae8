const assert = require("node:assert/strict");
const { generateKeyPairSync, randomBytes } = require("node:crypto");
const { parseInputs } = require("../../dist/inputs/parse");
const { createProvider } = require("../../dist/providers/ssh");
const { fingerprintOf, trustFor } = require("../../dist/providers/ssh/hostKeys");
const { sshSettings } = require("../../dist/providers/ssh/settings");

const newHostKey = () => Buffer.concat([Buffer.from("\0\0\0\x0bssh-ed25519\0\0\0\x20"), randomBytes(32)]);
const lineOf = (key) => `ssh-ed25519 ${key.toString("base64")}`;

describe("ssh settings", () => {
  const hostKey = lineOf(newHostKey());
  const host = (address, more) => ({ address, hostKey, ...more });
  const describeWith = async (settings) =>
    createProvider(parseInputs(sshSettings, { hosts: [host("127.0.0.1")], ...settings }), { cluster: {} }).describe();

  it("give the inventory, and keep hosts and credentials out of the template", async () => {
    const hosts = [
      host("10.0.0.5"),
      host("DB.example.com"),
      host("fd00::5"),
      host("10.0.0.5", { name: "b", port: "2222" }),
    ];
    const traits = await describeWith({ hosts, password: "a" });
    assert.deepEqual(traits.names, ["10-0-0-5", "db-example-com", "fd00--5", "b"]);
    assert.deepEqual(traits.template, (await describeWith({ user: "other", password: "b" })).template);
  });

  it("refuse a host that is listed twice, or written with its user or port", async () => {
    const refused = (hosts, message) => assert.rejects(describeWith({ hosts, password: "a" }), message);
    await refused(
      [host("a"), host("A", { name: "b" })],
      /hosts\[1\]: has the same address a and port 22 as hosts\[0\]/,
    );
    await refused([host("a.b"), host("a-b")], /hosts\[1\]: has the same name "a-b"/);
    await refused([host("root@a")], /hosts\[0\].address: .*keys of their own/);
    await refused([host("10.0.0.5:22")], /keys of their own/);
  });

  it("refuse a host whose key is not known, before any connection", async () => {
    const settings = { hosts: [{ address: "127.0.0.1" }], password: "a", knownHosts: `other ${hostKey}` };
    await assert.rejects(describeWith(settings), /no host key is known for 127.0.0.1/);
    await assert.rejects(describeWith({ ...settings, knownHosts: "missing" }), /knownHosts: there is no file/);
  });

  it("take a PKCS #8 key, and never quote one that they refuse", async () => {
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const text = privateKey.export({ type: "pkcs8", format: "pem" });
    assert.deepEqual((await describeWith({ privateKey: text })).names, ["127-0-0-1"]);
    const body = text.split("\n")[1];
    for (const mangled of [body, text.replace(body, body.slice(9))]) {
      const quiet = ({ message }) => message.includes("`privateKey`") && !message.includes(body.slice(9));
      await assert.rejects(describeWith({ privateKey: mangled }), quiet);
    }
  });
});

describe("known_hosts", () => {
  const keys = Array.from({ length: 6 }, newHostKey);
  const file = [
    `# a.example ${lineOf(keys[0])}`,
    `A.example,10.0.0.1 ${lineOf(keys[1])} a comment`,
    `[a.example]:2222 ${lineOf(keys[2])}`,
    `*.example,!a.example ${lineOf(keys[3])}`,
    `c.example ${lineOf(keys[4])}`,
    `@revoked * ${lineOf(keys[4])}`,
    `@cert-authority * ${lineOf(keys[5])}`,
  ].join("\r\n");

  for (const [address, port, trusted] of [
    ["a.example", 22, [1]],
    ["10.0.0.1", 22, [1]],
    ["10.0.0.11", 22, []],
    ["a.example", 2222, [2]],
    ["b.example", 22, [3]],
    ["bxexample", 22, []],
    ["c.example", 22, [3]],
  ]) {
    it(`trusts the keys [${trusted}] for ${address} on port ${port}`, () => {
      const wanted = trusted.map((index) => fingerprintOf(keys[index]));
      assert.deepEqual(trustFor({ address, port }, () => file).fingerprints, wanted);
    });
  }
});
