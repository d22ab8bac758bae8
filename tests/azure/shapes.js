// Compares bodies with Microsoft's published definitions of the APIs. Each function returns what does not fit.
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { condaPrefix } = require("../../dist/providers/local/conda");

const COMPUTE = path.join(path.dirname(require.resolve("@azure/arm-compute/package.json")), "dist/commonjs/models");
/** Only the preview SDKs describe the creation of Machines. */
const AKS_MODULE =
  "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9@v9.8.0-beta.1";

const isObject = (value) => typeof value === "object" && value !== null;

/** The paths in a body that the SDK's deserializer never reads, and the model that it makes. */
function deserialize(deserializer, body) {
  const unread = new Set();
  const watch = (value, at) => {
    if (!isObject(value)) return value;
    const entries = Object.entries(value).map(([key, entry]) => [key, watch(entry, `${at}.${key}`)]);
    if (Array.isArray(value)) return entries.map(([, entry]) => entry);
    for (const [key] of entries) unread.add(`${at}.${key}`);
    return new Proxy(Object.fromEntries(entries), {
      get: (target, key) => (unread.delete(`${at}.${String(key)}`), target[key]),
    });
  };
  const model = deserializer(watch(body, ""));
  return { model, unread: [...unread] };
}

/** The SDK types these as `string`, and lists their values apart. */
const COMPUTE_ENUMS = {
  createOption: "KnownDiskCreateOptionTypes",
  deleteOption: "KnownDeleteOptions",
  evictionPolicy: "KnownVirtualMachineEvictionPolicyTypes",
  networkApiVersion: "KnownNetworkApiVersion",
  option: "KnownDiffDiskOptions",
  priority: "KnownVirtualMachinePriorityTypes",
  publicIPAllocationMethod: "KnownPublicIPAllocationMethod",
  securityType: "KnownSecurityTypes",
  storageAccountType: "KnownStorageAccountTypes",
};

function computeMisfits(bodies) {
  const models = { ...require(`${COMPUTE}/common/models.js`), ...require(`${COMPUTE}/compute/models.js`) };
  const kinds = {
    vm: ["compute.VirtualMachine", models.virtualMachineDeserializer],
    vmUpdate: ["compute.VirtualMachineUpdate", models.virtualMachineDeserializer],
    vmList: ["compute._VirtualMachineListResult", models._virtualMachineListResultDeserializer],
    bootLinks: ["compute.RetrieveBootDiagnosticsDataResult", models.retrieveBootDiagnosticsDataResultDeserializer],
    error: ["common.CloudError", models.cloudErrorDeserializer],
  };
  const misfits = [];
  const declarations = new Set();
  // The SDK has no model of an operation's status.
  for (const { type, body } of bodies.filter(({ type }) => type !== "operation")) {
    const [typeName, deserializer] = kinds[type];
    const { model, unread } = deserialize(deserializer, body);
    misfits.push(...unread.map((at) => `${type}${at} is not in the API`));
    const literal = JSON.stringify(model, function (key, value) {
      const known = Object.hasOwn(COMPUTE_ENUMS, key) && value && Object.values(models[COMPUTE_ENUMS[key]]);
      if (known && !known.includes(value)) misfits.push(`${key} cannot be ${value}`);
      return this[key] instanceof Date ? "<date>" : value;
    });
    declarations.add(`(${literal.replaceAll('"<date>"', "new Date()")}) satisfies ${typeName};`);
  }
  const imports = ["compute", "common"].map((name) => `import type * as ${name} from "./${name}/models.js";`);
  return [...new Set([...misfits, ...typeErrors([...imports, ...declarations].join("\n"))])];
}

function typeErrors(source) {
  const ts = require("typescript");
  const file = path.join(COMPUTE, "bodies.ts");
  const options = {
    strict: true,
    skipLibCheck: true,
    types: [],
    lib: ["lib.es5.d.ts"],
    module: ts.ModuleKind.NodeNext,
  };
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => (name === file ? source : ts.sys.readFile(name));
  const program = ts.createProgram([file], options, host);
  return program
    .getSemanticDiagnostics(program.getSourceFile(file))
    .map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, " "));
}

async function downloadAksModule() {
  const run = (go, args, env) =>
    execFileSync(go, args, { cwd: os.tmpdir(), encoding: "utf8", env: { ...process.env, ...env } }).trim();
  let go = "go";
  try {
    run(go, ["version"]);
  } catch {
    go = path.join(await condaPrefix("go-nocgo", "1.26"), "bin/go");
  }
  // Without "direct", which would clone Microsoft's whole repository.
  const GOPROXY = run(go, ["env", "GOPROXY"]).replace(/[,|]direct$/, "");
  return JSON.parse(run(go, ["mod", "download", "-json", AKS_MODULE], { GOPROXY })).Dir;
}

/** Reads the Go SDK's structs, their JSON names and their enums. */
async function loadAksDefinition() {
  const folder = await downloadAksModule();
  const [models, serde, constants] = ["models", "models_serde", "constants"].map((name) =>
    fs.readFileSync(path.join(folder, `${name}.go`), "utf8"),
  );
  const blockOf = (source, start) => source.slice(source.indexOf(start)).split("\n}\n", 1)[0];

  function fieldsOf(type) {
    if (!models.includes(`type ${type} struct {`)) return undefined;
    const struct = blockOf(models, `type ${type} struct {`);
    const names = blockOf(serde, ` ${type}) MarshalJSON()`).matchAll(/\(objectMap, "([^"]+)", \w+\.(\w+)/g);
    const fields = [...names].map(([, json, field]) => {
      const [, comment, goType] = new RegExp(`((?:\\t//.*\\n)*)\\t${field} +(\\S+)`).exec(struct);
      return [json, { goType, required: comment.includes("REQUIRED;"), readOnly: comment.includes("READ-ONLY;") }];
    });
    return new Map(fields);
  }
  const known = new Map();
  const primitives = { string: "string", "time.Time": "string", bool: "boolean", int32: "number", float32: "number" };

  function check(goType, value, at, creating) {
    const type = goType.replace(/^\*/, "");
    const [, container, item] = /^(\[\]|map\[string\])(.+)$/.exec(type) ?? [];
    if (container) {
      if (!isObject(value) || Array.isArray(value) !== (container === "[]")) return [`${at} must be ${type}`];
      return Object.values(value).flatMap((entry) => check(item, entry, `${at}[]`, creating));
    }
    if (primitives[type]) return typeof value === primitives[type] ? [] : [`${at} must be ${type}`];
    if (!known.has(type)) known.set(type, fieldsOf(type));
    const fields = known.get(type);
    if (!fields) return constants.includes(` ${type} = "${value}"`) ? [] : [`${at} cannot be ${value}`];
    const missing = [...fields].filter(([key, { required }]) => required && !(key in value));
    return [
      ...missing.map(([key]) => `${at}.${key} is required`),
      ...Object.entries(value).flatMap(([key, entry]) => {
        if (!fields.has(key)) return [`${at}.${key} is not in the API`];
        if (creating && fields.get(key).readOnly) return [`${at}.${key} is read-only`];
        return check(fields.get(key).goType, entry, `${at}.${key}`, creating);
      }),
    ];
  }

  const misfitsOf = ({ type, body, direction }) =>
    type === "error"
      ? check("ErrorDetail", body.error, "error")
      : check(type === "operation" ? "OperationStatusResult" : type, body, type, direction === "create");
  return {
    apiVersion: /version\w+ string = "([^"]+)"/.exec(constants)[1],
    misfits: (bodies) => [...new Set(bodies.flatMap(misfitsOf))],
  };
}

module.exports = { computeMisfits, loadAksDefinition };
