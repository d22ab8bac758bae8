const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const yaml = require("yaml");
const { loadKubeconfig } = require("../../dist/kube/kubeconfig");

const CONFIG = {
  apiVersion: "v1",
  kind: "Config",
  "current-context": "one",
  clusters: ["one", "two"].map((name) => ({ name, cluster: { server: `https://${name}.example.com/` } })),
  users: ["one", "two"].map((name) => ({ name, user: { token: `secret-of-${name}` } })),
  contexts: ["one", "two"].map((name) => ({ name, context: { cluster: name, user: name } })),
};
const TEXT = yaml.stringify(CONFIG);

describe("a kubeconfig", () => {
  let folder;
  const environment = { ...process.env };
  const file = (name, content) => (fs.writeFileSync(path.join(folder, name), content), path.join(folder, name));
  beforeEach(() => (folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-kubeconfig-"))));
  afterEach(() => {
    for (const key of ["HOME", "KUBECONFIG"]) {
      if (key in environment) process.env[key] = environment[key];
      else delete process.env[key];
    }
    fs.rmSync(folder, { recursive: true });
  });

  it("reads the same however it was saved", () => {
    process.env.HOME = folder;
    const windows = `\uFEFF${TEXT.replaceAll("\n", "\r\n")}`;
    const indented = `\n${TEXT.replace(/^/gm, "    ")}`;
    file("home", TEXT);
    const forms = [
      JSON.stringify(CONFIG),
      windows,
      indented,
      file("a", windows),
      file("b", Buffer.from(windows, "utf16le")),
      "~/home",
    ];
    for (const kubeconfig of forms)
      assert.deepEqual(loadKubeconfig({ kubeconfig }), loadKubeconfig({ kubeconfig: TEXT }));
  });

  it("passes on only the chosen context, with its files read in from beside it", () => {
    file("ca.crt", "the authority");
    const kubeconfig = file(
      "config",
      TEXT.replace("two.example.com/", "two.example.com/\n      certificate-authority: ca.crt"),
    );
    const { server, text } = loadKubeconfig({ kubeconfig, context: "two" });
    assert.equal(server, "https://two.example.com");
    assert.deepEqual(yaml.parse(text).clusters, [
      { name: "two", cluster: { server, "certificate-authority-data": btoa("the authority") } },
    ]);
    assert.ok(!text.includes("secret-of-one"));
  });

  it("merges the files of KUBECONFIG as kubectl does", () => {
    const first = file(
      "first",
      yaml.stringify({ "current-context": "two", users: [{ name: "two", user: { token: "first" } }] }),
    );
    process.env.KUBECONFIG = [first, path.join(folder, "absent"), file("second", TEXT)].join(path.delimiter);
    const { server, user } = loadKubeconfig({});
    assert.deepEqual([server, user.token], ["https://two.example.com", "first"]);
  });

  it("names the cause of a refusal, and never quotes a credential", () => {
    for (const [choice, expected] of [
      [
        { kubeconfig: TEXT, context: "three" },
        /^context: the kubeconfig has no context "three"; its contexts are: one, two$/,
      ],
      [
        { kubeconfig: TEXT.replace("token: secret-of-one", 'token: "secret-of-one') },
        /^kubeconfig: is not valid YAML or JSON at line \d+ \(\w+\)$/,
      ],
      [{ kubeconfig: btoa(TEXT) }, /^kubeconfig: there is no file of that name, and the value is not YAML or JSON$/],
      [{ kubeconfig: "./absent.yaml" }, /^kubeconfig: there is no file .\/absent.yaml/],
      [{ kubeconfig: folder }, /^kubeconfig: cannot read .* \(EISDIR\)$/],
      [{ kubeconfig: file("empty", "") }, /^kubeconfig: has no contexts; it is empty, or not a kubeconfig$/],
      [{ kubeconfig: "" }, /^kubeconfig: is empty/],
    ]) {
      assert.throws(() => loadKubeconfig(choice), { message: expected });
    }
  });
});
