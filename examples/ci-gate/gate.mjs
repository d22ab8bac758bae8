// Fails a CI job if a preview would harm a workload in a way that nobody has allowed.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";

const USAGE = "usage: node gate.mjs PREVIEW.json PLAN_DIR [--allow KIND]...";
// The resource that does a pool's work, in Node.js programs and in others. Its parent is the pool.
const POOL = /^(pulumi-nodejs:dynamic\/muster|muster:internal):(Pool|Machine)$/;
const RELEASE = /^(pulumi-nodejs:dynamic\/muster|muster:internal):Release$/;

const { values, positionals } = parseArgs({
  options: { allow: { type: "string", multiple: true, default: [] } },
  allowPositionals: true,
});
if (positionals.length !== 2) throw new Error(USAGE);
const [previewFile, planDirectory] = positionals;
const readJson = (file) => JSON.parse(readFileSync(file, "utf8"));

const preview = readJson(previewFile);
const error = preview.diagnostics?.find(({ severity }) => severity === "error");
if (error) throw new Error(`The preview failed: ${error.message}`);
const plans = readdirSync(planDirectory).map((name) => readJson(join(planDirectory, name)));

// Pulumi asks no provider about a delete, so those plans come from the cluster.
const deleted = new Set();
for (const { op, oldState, newState } of preview.steps ?? []) {
  const { type, parent, retainOnDelete } = newState ?? oldState ?? {};
  if (!POOL.test(type) || op === "same" || op === "refresh") continue;
  const plan = plans.find(({ urn }) => urn === parent);
  const deletes = op.startsWith("delete");
  if (!plan && !deletes) throw new Error(`${parent} has no plan. Set MUSTER_PLAN_DIR for the preview.`);
  // A replacement in the same cluster takes the machines over.
  const isHandedOver = op.includes("replace") && plan?.operation === "adopt";
  if ((deletes || op === "replace") && !isHandedOver && !retainOnDelete) deleted.add(oldState.parent);
}
for (const urn of deleted) plans.push(planDelete(urn));

for (const plan of plans) {
  checkFormat(plan, plan.urn);
  console.log(`${plan.pool}: ${plan.operation}; machines changed: ${plan.steps.length}, added: ${plan.create}`);
  judge({
    ...plan.harms,
    unknown: plan.unknown,
    blocked: plan.blocked.filter(({ failsRun }) => failsRun).map(({ machine }) => machine),
    [plan.operation]: ["adopt", "delete"].includes(plan.operation) ? [plan.pool] : [],
  });
}

for (const { op, oldState } of preview.steps ?? []) {
  if (op !== "delete" || !RELEASE.test(oldState.type) || oldState.retainOnDelete) continue;
  const { namespace, name } = oldState.outputs.release;
  const label = `${namespace}/${name}`;
  // The plan has the whole sequence, whose other releases may stay.
  const plan = planDelete(label);
  checkFormat(plan, label);
  const { objects, dataLoss } = plan.releases.find((each) => each.namespace === namespace && each.name === name);
  console.log(`${label}: uninstall; objects deleted: ${objects.length}`);
  judge({ dataLoss });
}

function planDelete(name) {
  const options = { encoding: "utf8", maxBuffer: Infinity, stdio: ["ignore", "pipe", "inherit"] };
  return JSON.parse(execFileSync("muster", ["plan-delete", "--json", name], options));
}

function checkFormat({ format }, name) {
  if (format !== 1) throw new Error(`${name} has a plan of format ${format}, and this gate reads 1.`);
}

function judge(findings) {
  for (const [kind, names] of Object.entries(findings).filter(([, names]) => names.length > 0)) {
    const isAllowed = values.allow.includes(kind);
    console.log(`  ${isAllowed ? "allowed" : "REFUSED"} ${kind}: ${names.join(", ")}`);
    if (!isAllowed) process.exitCode = 1;
  }
}
