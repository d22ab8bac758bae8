// Google's published definition of the Compute Engine API, as a router and a checker of shapes.
const fs = require("node:fs");
const path = require("node:path");
const { condaPrefix } = require("../../dist/providers/local/conda.js");

const DOCUMENT = "site-packages/googleapiclient/discovery_cache/documents/compute.v1.json";
const FORMATS = { int64: /^-?\d+$/, uint64: /^\d+$/, byte: /^[\w+/-]*=*$/ };

class Definition {
  constructor(document) {
    this.document = document;
    this.methods = Object.values(document.resources)
      .flatMap(({ methods }) => Object.values(methods))
      .map((method) => {
        const pattern = (method.flatPath ?? method.path).replace(/\{(\w+)\}/g, "(?<$1>[^/]+)");
        return { ...method, pattern: new RegExp(`^${document.basePath}${pattern}$`) };
      });
  }

  /** The method that a request calls, with its parameters and what the definition has against it. */
  readRequest(verb, url, body) {
    const method = this.methods.find(({ httpMethod, pattern }) => httpMethod === verb && pattern.test(url.pathname));
    if (!method) return { problems: [`${verb} ${url.pathname} is no method`] };
    const inPath = Object.entries(method.pattern.exec(url.pathname).groups);
    const parameters = Object.fromEntries([
      ...inPath.map(([key, value]) => [key, decodeURIComponent(value)]),
      ...url.searchParams,
    ]);
    const problems = Object.entries(parameters).flatMap(([key, value]) => {
      const rule = method.parameters[key] ?? this.document.parameters[key];
      if (!rule) return `${key} is no parameter`;
      const pattern = rule.pattern ?? { boolean: "true|false", integer: "\\d+" }[rule.type] ?? ".*";
      return new RegExp(`^(?:${pattern})$`).test(value) ? [] : `${key} cannot be ${value}`;
    });
    if (method.request) problems.push(...this.check(method.request, body, "request"));
    else if (body !== undefined) problems.push("takes no body");
    const name = method.id.replace(/^compute\./, "");
    return { name, method, parameters, problems: problems.map((problem) => `${name}: ${problem}`) };
  }

  /** Everything in `value` that the schema does not allow. */
  check(schema, value, at) {
    if (schema.$ref) return this.check(this.document.schemas[schema.$ref], value, at);
    const actual = Array.isArray(value) ? "array" : Number.isInteger(value) ? "integer" : typeof value;
    const fits = [actual, "any", actual === "integer" && "number"].includes(schema.type);
    if (!fits) return [`${at} is ${actual}, not ${schema.type}`];
    if (actual === "array") return value.flatMap((item, index) => this.check(schema.items, item, `${at}[${index}]`));
    if (actual === "object") {
      // In Google's JSON, null stands for a field that is not set.
      const present = Object.entries(value).filter(([, entry]) => entry !== null && entry !== undefined);
      return present.flatMap(([key, entry]) => {
        const rule = schema.properties?.[key] ?? schema.additionalProperties;
        return rule ? this.check(rule, entry, `${at}.${key}`) : `${at}.${key} is no field`;
      });
    }
    const pattern = schema.pattern ? new RegExp(`^(?:${schema.pattern})$`) : FORMATS[schema.format];
    return schema.enum?.includes(value) === false || pattern?.test(value) === false ? [`${at} cannot be ${value}`] : [];
  }
}

let loading;

function computeDefinition() {
  return (loading ??= condaPrefix("google-api-python-client", "2.193.0").then((prefix) => {
    const lib = path.join(prefix, "lib");
    const file = fs
      .readdirSync(lib)
      .map((folder) => path.join(lib, folder, DOCUMENT))
      .find(fs.existsSync);
    return new Definition(JSON.parse(fs.readFileSync(file, "utf8")));
  }));
}

module.exports = { computeDefinition };
