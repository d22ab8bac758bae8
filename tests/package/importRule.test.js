const assert = require("node:assert/strict");
const { ESLint } = require("eslint");
const typescript = require("typescript-eslint");
const { ROOT } = require("../support/engine.js");

describe("the one-way import rule", () => {
  // The files are made up, so the compiler has no types for them.
  const eslint = new ESLint({ cwd: ROOT, overrideConfig: [typescript.configs.disableTypeChecked] });
  const forms = [
    (target) => `import { thing } from "${target}";\nexport default thing;`,
    (target) => `import type { Thing } from "${target}";\nexport type Other = Thing;`,
    (target) => `export * from "${target}";`,
    (target) => `export const load = () => import("${target}");`,
  ];

  async function rulesBroken(filePath, code) {
    const [{ messages }] = await eslint.lintText(code, { filePath });
    return messages.map(({ ruleId, message }) => ruleId ?? message);
  }

  for (const [file, target] of [
    ["resources/pool/a.ts", "../../components/child.js"],
    ["resources/hosts/a.ts", "../../components/child.js"],
    ["resources/pool/a.ts", "@pulumi/pulumi"],
    ["lifecycle/a.ts", "../resources/handler.js"],
    ["lifecycle/pool/a.ts", "../../providers/aws/index.js"],
    ["lifecycle/pool/a.ts", "@pulumi/pulumi"],
    ["lifecycle/pool/a.ts", "@aws-sdk/client-ec2"],
    ["providers/aws/a.ts", "../../lifecycle/drain/index.js"],
    ["providers/aws/a.ts", "../../resources/handler.js"],
    ["inputs/a.ts", "../lifecycle/model/spec.js"],
    ["kube/a.ts", "../providers/contract.js"],
    ["support/a.ts", "../kube/api.js"],
  ]) {
    it(`refuses ${target} in ${file}`, async () => {
      for (const form of forms) {
        assert.match((await rulesBroken(file, form(target))).join(), /no-restricted-(imports|syntax)/, form(target));
      }
    });
  }

  for (const [file, target] of [
    ["lifecycle/machine/a.ts", "../pool/up.js"],
    ["lifecycle/model/a.ts", "../plan/planner.js"],
    ["lifecycle/drain/a.ts", "../pool/up.js"],
  ]) {
    it(`refuses ${target} in ${file}, which would close a cycle of folders`, async () => {
      for (const form of forms) assert.deepEqual(await rulesBroken(file, form(target)), ["muster/folder-cycles"]);
    });
  }

  it("allows imports that point the right way", async () => {
    for (const [file, target] of [
      ["components/a.ts", "../resources/kinds.js"],
      ["resources/hosts/a.ts", "@pulumi/pulumi"],
      ["resources/pool/a.ts", "../../support/log.js"],
      ["lifecycle/pool/a.ts", "../../providers/contract.js"],
      ["providers/local/a.ts", "../../kube/api.js"],
      ["providers/aws/a.ts", "@aws-sdk/client-ec2"],
    ]) {
      for (const form of forms) assert.deepEqual(await rulesBroken(file, form(target)), [], form(target));
    }
  });
});
