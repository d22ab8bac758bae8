const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const pulumi = require("@pulumi/pulumi");
const { NodePool } = require("pulumi-muster");
const { backendDigest } = require("../../dist/resources/hosts/backend");

describe("a backend's digest", () => {
  let folder;
  beforeEach(() => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-backend-"));
    fs.mkdirSync(path.join(folder, "src"));
    fs.writeFileSync(path.join(folder, "Pulumi.yaml"), "name: shop\n");
  });
  afterEach(() => fs.rmSync(folder, { recursive: true }));
  const found = (env, organization) =>
    backendDigest(organization, path.join(folder, "src"), { PULUMI_HOME: folder, ...env });
  const of = (url, env, organization) => found({ PULUMI_BACKEND_URL: url, ...env }, organization);

  it("is the same for every spelling of one backend, and differs between backends", () => {
    fs.symlinkSync(folder, path.join(folder, "link"));
    const backends = [
      ["https://api.pulumi.com", "https://app.pulumi.com/", "https://API.pulumi.com:443"],
      ["https://pulumi.example.com"],
      ["s3://state", "s3://state/?region=eu-west-1&profile=ci&awssdk=v2"],
      ["s3://state/team"],
      ["s3://state?endpoint=minio.test:9000", "s3://state?endpoint=http://minio.test:9000/&disableSSL=true"],
      ["gs://state"],
      ["azblob://state?storage_account=one"],
      ["azblob://state?storage_account=two"],
      ["postgres://me:old@db.test/state", "postgres://you:new@db.test/state?sslmode=require"],
      ["file://~", `file://${os.homedir()}/`],
      ["file://.", `file://${folder}?no_tmp_dir=true`, "file://link"],
      ["file://./src"],
    ];
    const digests = backends.map((spellings) => [...new Set(spellings.map((url) => of(url)))]);
    assert.deepEqual(
      digests,
      [...new Set(digests.flat())].map((digest) => [digest]),
    );
    assert.equal(of("azblob://state", { AZURE_STORAGE_ACCOUNT: "one" }), of("azblob://state?storage_account=one"));
    assert.equal(of("s3://state", { AZURE_STORAGE_ACCOUNT: "one" }), of("s3://state"));
  });

  it("differs between computers for a folder, and only for a folder", () => {
    const digests = () => [of("file://~"), of("s3://state")];
    const [here, { hostname }] = [digests(), os];
    os.hostname = () => "another";
    const there = digests();
    os.hostname = hostname;
    assert.deepEqual([here[0] === there[0], here[1] === there[1]], [false, true]);
  });

  it("comes from the variable, the project or the login, in the CLI's order", () => {
    const env = { PULUMI_API: "https://api.pulumi.com" };
    assert.equal(found({}), undefined);
    assert.equal(found(env), of(env.PULUMI_API));
    fs.writeFileSync(path.join(folder, "credentials.json"), JSON.stringify({ current: "s3://login" }, null, "\t"));
    assert.equal(found(env), of("s3://login"));
    assert.equal(found({ PULUMI_CREDENTIALS_PATH: path.join(folder, "src") }), undefined);
    fs.appendFileSync(path.join(folder, "Pulumi.yaml"), "backend:\n  url: s3://project\n");
    assert.equal(found(env), of("s3://project"));
    assert.notEqual(of("s3://variable"), found(env));
  });

  it("stays what records have stored", () => {
    assert.equal(of("https://api.pulumi.com", {}, "acme"), "6c1296ba775a377d");
  });

  it("differs between organisations, which the program passes on", async () => {
    const digestIn = async (organization) => {
      const seen = [];
      const newResource = ({ type, inputs }) => (type.endsWith(":Pool") && seen.push(inputs), { state: {} });
      await pulumi.runtime.setMocks({ newResource, call: () => ({}) }, "muster", "test", true, organization);
      new NodePool("it", { size: 1, version: "1.34", kubeconfig: "/absent", machine: { local: {} } });
      await pulumi.runtime.waitForRPCs();
      return of("https://api.pulumi.com", {}, seen[0].stackOrganization);
    };
    assert.notEqual(await digestIn("acme"), await digestIn("other"));
    assert.equal(await digestIn("organization"), of("https://api.pulumi.com"));
    assert.equal(await digestIn(undefined), of("https://api.pulumi.com"), "mocks that name no organisation");
  });
});
