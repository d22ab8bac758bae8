const pulumi = require("@pulumi/pulumi");
const engineLog = require("@pulumi/pulumi/log");
const fs = require("node:fs");
const path = require("node:path");
const { setTimeout: delay } = require("node:timers/promises");
const { ROOT } = require("../support/engine");

const unwrap = (_, value) => (pulumi.runtime.isRpcSecret(value) ? value.value : value);

/**
 * Runs a program under Pulumi's mocks. It returns something with `machines`, and its project is `muster`.
 *
 * A kind is the last word of a type. `resource(kind, name, inputs)` may give an `id` and more `state`, `call` answers
 * look-ups, and kinds that match `slow` finish late. Resolves to the inputs of each resource by kind, with `pool` for
 * the NodePool's, `finished` for the order of the kinds, and `warnings`.
 */
async function declareUnderMocks(program, { resource, call, slow, config = {} }) {
  const declared = { finished: [], warnings: [] };
  async function newResource({ type, name, inputs }) {
    const kind = type.split(":").at(-1);
    (declared[kind] ??= []).push(JSON.parse(JSON.stringify(inputs), unwrap));
    if (slow?.test(kind)) await delay(100);
    declared.finished.push(kind);
    const { id = name, state } = resource?.(kind, name, inputs) ?? {};
    return { id, state: { ...inputs, machines: [], ...state } };
  }
  await pulumi.runtime.setMocks({ newResource, call }, "muster", "test", false);
  pulumi.runtime.setAllConfig(config);
  const { warn } = engineLog;
  engineLog.warn = async (message) => declared.warnings.push(message);
  try {
    await new Promise((resolve) => program().machines.apply(resolve));
  } finally {
    await pulumi.runtime.waitForRPCs().finally(() => (engineLog.warn = warn));
  }
  const pool = Object.entries(declared.Pool[0]).filter(([key]) => key !== "__provider" && key !== "componentUrn");
  return { ...declared, pool: Object.fromEntries(pool) };
}

/** The program in a folder such as "examples/aws", as a function that returns its exports. */
function exampleProgram(folder) {
  const ts = require("typescript");
  const source = fs.readFileSync(path.join(ROOT, folder, "index.ts"), "utf8");
  const code = ts.transpile(source, { module: ts.ModuleKind.CommonJS, target: ts.ScriptTarget.ES2022 });
  return () => new Function("require", "exports", `${code}\nreturn exports;`)(require, {});
}

module.exports = { declareUnderMocks, exampleProgram };
