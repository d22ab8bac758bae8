// muster plan-delete and the example gate on a ChartSequence, with the real engine, Helm and API server.
const assert = require("node:assert/strict");
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { bin } = require("../../package.json");
const { handler } = require("../../dist/resources/release/handler");
const { drive } = require("../charts/driver");
const { annotated, HELM_VERSIONS, helmSandbox, secret, setEnvironment, volumeClaim } = require("../charts/fixtures");
const { startControlPlane } = require("../support/controlPlane");
const { engineEnvironment, ROOT } = require("../support/engine");

const URN = "urn:pulumi:test::shop::muster:index:ChartSequence::platform";

describe("the plan for deleting a ChartSequence", () => {
  let plane, box, chart, env, restoreEnvironment;
  const exec = (program, ...args) =>
    new Promise((resolve) => {
      execFile(program, args, { cwd: box.folder, env }, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr }),
      );
    });
  const planDelete = (...args) => exec("muster", "plan-delete", ...args);
  async function pulumi(...args) {
    const { code, stdout, stderr } = await exec("pulumi", ...args, "--non-interactive");
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
  const writeProgram = (resources) =>
    box.write("Pulumi.yaml", JSON.stringify({ name: "shop", runtime: "yaml", resources }));

  before(async () => {
    [plane, box] = await Promise.all([startControlPlane(), helmSandbox(HELM_VERSIONS[0])]);
    chart = box.chart("any");
    restoreEnvironment = setEnvironment(box.env);
    for (const [name, file] of Object.entries(bin)) {
      const script = `#!/bin/sh\nexec "${process.execPath}" "${path.join(ROOT, file)}" "$@"\n`;
      fs.chmodSync(box.write(`bin/${name}`, script), 0o755);
    }
    const engine = engineEnvironment(box.folder);
    const PATH = `${path.join(box.folder, "bin")}${path.delimiter}${engine.PATH}`;
    env = { ...process.env, ...engine, KUBECONFIG: plane.kubeconfigPath, PATH };

    const kept = annotated(volumeClaim("kept"), { "helm.sh/resource-policy": "keep" });
    const charts = [
      { name: "db", chart, namespace: "shop", wait: false, values: { objects: [volumeClaim("data"), kept] } },
      { name: "web", chart, namespace: "shop", values: { objects: [secret("login", { password: "sesame" })] } },
    ];
    writeProgram({ platform: { type: "muster:ChartSequence", properties: { kubeconfig: plane.kubeconfig, charts } } });
    await pulumi("stack", "init", "test");
    await pulumi("up", "--yes", "--skip-preview");
    await drive(handler, { kubeconfig: plane.kubeconfig, name: "web", chart }, "urn:another").up();
  });
  after(async () => {
    restoreEnvironment?.();
    box?.remove();
    await plane?.stop();
  });

  it("has all its releases and their losses, by its URN or by one release", async () => {
    const stdout = `Plan for the ChartSequence: 2 releases to uninstall
  shop/db: uninstall
    - PersistentVolumeClaim data
  shop/web: uninstall
    - Secret login
warning: shop/db: this deletes
  PersistentVolumeClaim data, with its data
`;
    for (const name of [URN, "db", "shop/web"])
      assert.deepEqual(await planDelete(name), { code: 0, stdout, stderr: "" });
  });

  it("has only names as JSON", async () => {
    const claims = ["PersistentVolumeClaim data"];
    assert.deepEqual(JSON.parse((await planDelete("db", "--json")).stdout), {
      format: 1,
      operation: "delete",
      releases: [
        { name: "db", namespace: "shop", objects: claims, dataLoss: claims },
        { name: "web", namespace: "shop", objects: ["Secret login"], dataLoss: [] },
      ],
    });
  });

  it("says what to give instead of a name that fits no sequence, or two", async () => {
    for (const [name, message] of [
      ["platform", /no pool "platform".* its URN or one of its releases: default\/web, shop\/db, shop\/web\./],
      ["web", /2 ChartSequences have a release of that name. Give one of default\/web, shop\/web\./],
    ]) {
      const { code, stdout, stderr } = await planDelete(name);
      assert.deepEqual([code, stdout], [3, ""]);
      assert.match(stderr, message);
    }
  });

  it("lets examples/ci-gate refuse the loss of data, until it is allowed", async () => {
    writeProgram({});
    box.write("preview.json", await pulumi("preview", "--json"));
    fs.mkdirSync(path.join(box.folder, "plans"));
    const gate = (...args) =>
      exec(process.execPath, path.join(ROOT, "examples/ci-gate/gate.mjs"), "preview.json", "plans", ...args);
    const { code, stdout, stderr } = await gate();
    assert.match(stdout, /shop\/db: uninstall.*\n {2}REFUSED dataLoss: PersistentVolumeClaim data\n/, stderr);
    assert.deepEqual([code, (await gate("--allow", "dataLoss")).code], [1, 0]);
  });
});
