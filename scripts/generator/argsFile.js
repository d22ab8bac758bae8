const { hoverText, typesUsedBy } = require("./model.js");

function tsType(type) {
  if (type.kind === "function") return type.tsType;
  if (type.kind === "any") return "unknown";
  const inside = type.element && tsType(type.element);
  const bare = {
    scalar: type.spellings?.join(" | "),
    array: `(${inside})[]`,
    map: `Record<string, ${inside}>`,
    object: `${type.name}Args`,
    enum: type.values?.map((value) => JSON.stringify(value)).join(" | "),
  }[type.kind];
  return `Input<${bare}>`;
}

function comment(text) {
  const safe = text.replaceAll("*/", "*\\/");
  if (safe.length <= 110) return `/** ${safe} */`;
  const lines = safe.match(/\S.{0,113}(?=\s|$)|\S+/g);
  return ["/**", ...lines.map((line) => ` * ${line}`), " */"].join("\n");
}

function declaration(name, properties) {
  if (properties.length === 0) return `export type ${name}Args = Record<string, never>;`;
  const members = properties.flatMap((property) => [
    comment(hoverText(property)),
    `${property.name}${property.required ? "" : "?"}: ${tsType(property.type)};`,
  ]);
  return [`export interface ${name}Args {`, ...members, "}"].join("\n");
}

function argsFile({ components }) {
  const objects = typesUsedBy(components.flatMap(({ inputs }) => inputs)).filter(({ kind }) => kind === "object");
  const hooks = new Set(objects.flatMap(({ properties }) => properties.flatMap(({ type }) => type.tsType ?? [])));
  const header = [
    "// Written by scripts/generate from the definitions of the inputs. Change those, not this file.",
    'import type { Input } from "@pulumi/pulumi";',
    hooks.size > 0 ? `import type { ${[...hooks].sort().join(", ")} } from "../lifecycle/model/hooks.js";` : "",
  ];
  return [
    header.join("\n"),
    ...components.map(({ name, description, inputs }) => `${comment(description)}\n${declaration(name, inputs)}`),
    ...objects.map(({ name, properties }) => declaration(name, properties)),
  ].join("\n\n");
}

module.exports = { argsFile };
