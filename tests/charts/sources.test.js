// Charts from a repository and from a registry, both on loopback and both behind a password.
const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const https = require("node:https");
const path = require("node:path");
const { UNKNOWN } = require("../../dist/inputs/parse");
const { ConfigMaps } = require("../../dist/kube/kinds");
const { handler } = require("../../dist/resources/release/handler");
const { startControlPlane } = require("../support/controlPlane");
const { eventually } = require("../support/eventually");
const { drive } = require("./driver");
const { HELM_VERSIONS, helmSandbox, setEnvironment } = require("./fixtures");

const credentials = { username: "reader", password: "open-sesame" };
// The password above, hashed with bcrypt.
const HTPASSWD = "reader:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G";
const TEMPLATE = 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: "{{ .Release.Name }}-{{ .Chart.Version }}"}';

/** It borrows the API server's certificate, which is one for 127.0.0.1 from a private CA. */
async function startRepository(folder, pki) {
  const login = `Basic ${btoa(`${credentials.username}:${credentials.password}`)}`;
  const [cert, key] = ["crt", "key"].map((ending) => fs.readFileSync(path.join(pki, `apiserver.${ending}`)));
  const server = https.createServer({ cert, key }, (request, response) => {
    const file = path.join(folder, path.basename(request.url));
    if (request.headers.authorization !== login) response.writeHead(401).end();
    else if (!fs.existsSync(file)) response.writeHead(404).end();
    else response.end(fs.readFileSync(file));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    caFile: path.join(pki, "ca.crt"),
    url: `https://127.0.0.1:${server.address().port}/charts`,
    stop: () => server.close(),
  };
}

async function startRegistry(box) {
  const config = {
    version: "0.1",
    storage: { inmemory: {} },
    http: { addr: "127.0.0.1:0" },
    auth: { htpasswd: { realm: "test", path: box.write("htpasswd", HTPASSWD) } },
  };
  const child = spawn("docker-registry", ["serve", box.write("registry.yaml", JSON.stringify(config))], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  await once(child, "spawn");
  let log = "";
  child.stderr.on("data", (chunk) => (log += chunk));
  const host = await eventually("the registry listens", () => /listening on (127\.0\.0\.1:\d+)/.exec(log)?.[1]);
  return { host, stop: () => child.kill() };
}

describe("a chart's source", () => {
  let plane, publisher, repository, registry, archives;
  before(async () => {
    [plane, publisher] = await Promise.all([startControlPlane(), helmSandbox(HELM_VERSIONS[0])]);
    archives = path.join(publisher.folder, "archives");
    [repository, registry] = await Promise.all([
      startRepository(archives, path.join(plane.folder, "pki")),
      startRegistry(publisher),
    ]);
    const login = [`--username=${credentials.username}`, `--password=${credentials.password}`, "--plain-http"];
    for (const version of ["1.0.0", "1.1.0"]) {
      await publisher.helm(
        "package",
        publisher.chart("any", { "templates/map.yaml": TEMPLATE }, version),
        "--destination",
        archives,
      );
      await publisher.helm(
        "push",
        path.join(archives, `any-${version}.tgz`),
        `oci://${registry.host}/charts`,
        ...login,
      );
    }
    await publisher.helm("repo", "index", archives);
  });
  after(async () => {
    for (const server of [repository, registry, plane]) await server?.stop();
    publisher?.remove();
  });

  for (const helmVersion of HELM_VERSIONS) {
    describe(`with Helm ${helmVersion}`, () => {
      const namespace = `helm-${helmVersion[0]}`;
      let box, temporary, restoreEnvironment;
      before(async () => {
        box = await helmSandbox(helmVersion);
        temporary = fs.mkdtempSync(path.join(box.folder, "tmp-"));
        // It notes each call's arguments.
        const program = box.write("helm", `#!/bin/sh\necho "$@" >> "$0.calls"\nexec "${box.program}" "$@"\n`);
        fs.chmodSync(program, 0o755);
        restoreEnvironment = setEnvironment({ ...box.env, MUSTER_HELM: program, TMPDIR: temporary });
      });
      after(() => {
        restoreEnvironment();
        box.remove();
      });
      afterEach("no credential was an argument, or is left in a file", () => {
        assert.deepEqual(fs.readdirSync(temporary), []);
        for (const file of fs
          .readdirSync(box.folder, { recursive: true, withFileTypes: true })
          .filter((entry) => entry.isFile())) {
          assert.doesNotMatch(
            fs.readFileSync(path.join(file.parentPath, file.name), "utf8"),
            /open-sesame|cmVhZGVy/,
            file.name,
          );
        }
      });

      const release = (name, inputs) => drive(handler, { kubeconfig: plane.kubeconfig, name, namespace, ...inputs });
      const assertInstalled = async (name) => assert.ok(await plane.api.get(ConfigMaps, { name, namespace }), name);
      /** Fetching is the same in a preview, and one without a cluster is quick. */
      async function previewedVersion(inputs) {
        const subject = release("any", { kubeconfig: UNKNOWN, ...inputs });
        await subject.preview();
        return /ConfigMap any-(.*)/.exec(subject.output[0])[1];
      }
      const wrong = { ...credentials, password: "not-the-password" };

      it("is a repository, at a version or at the newest in a range", async () => {
        const subject = release("repository", {
          chart: "any",
          repository: repository.url,
          caFile: repository.caFile,
          credentials,
        });
        await subject.up({ version: "1.0.0" });
        await assertInstalled("repository-1.0.0");
        await subject.up({ version: "^1.0.0" });
        await assertInstalled("repository-1.1.0");
        assert.equal(await subject.preview({ version: "^1.0.0" }), "same");

        await assert.rejects(subject.preview({ version: "2.0.0" }), /chart: cannot fetch any 2\.0\.0 from http/);
        await assert.rejects(subject.preview({ credentials: wrong }), /401 Unauthorized/);
        await assert.rejects(subject.preview({ caFile: undefined }), /unknown authority/);
        await assert.rejects(subject.preview({ chart: "--help" }), /cannot fetch --help from .* not found/);
      });

      it("is a repository that the user has added to Helm", async () => {
        const login = [`--username=${credentials.username}`, `--password=${credentials.password}`];
        await box.helm("repo", "add", "added", repository.url, `--ca-file=${repository.caFile}`, ...login);
        const version = previewedVersion({ chart: "added/any" }).finally(() => box.helm("repo", "remove", "added"));
        assert.equal(await version, "1.1.0");
        await assert.rejects(
          previewedVersion({ chart: "charts/any" }),
          /there is no \/.*charts\/any, and Helm cannot fetch/,
        );
      });

      it("is an OCI registry", async () => {
        const subject = release("registry", {
          chart: `oci://${registry.host}/charts/any`,
          version: "1.0.0",
          credentials,
        });
        await subject.up();
        await assertInstalled("registry-1.0.0");
        const byName = { chart: "any", repository: `oci://${registry.host}/charts`, plainHttp: true, credentials };
        assert.equal(await previewedVersion(byName), "1.1.0");
        await assert.rejects(previewedVersion({ ...byName, credentials: wrong }), /401|unauthorized/i);
      });

      it("is an archive, on disk or at a URL", async () => {
        assert.equal(await previewedVersion({ chart: path.join(archives, "any-1.0.0.tgz") }), "1.0.0");
        const { url, caFile } = repository;
        assert.equal(await previewedVersion({ chart: `${url}/any-1.1.0.tgz`, caFile, credentials }), "1.1.0");
        fs.copyFileSync(path.join(archives, "any-1.1.0.tgz"), path.join(archives, "open-sesame"));
        assert.equal(await previewedVersion({ chart: `${url}/open-sesame`, caFile, credentials }), "1.1.0");
      });
    });
  }
});
