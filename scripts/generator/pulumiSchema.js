const { hoverText } = require("./model.js");

const token = (name) => `muster:index:${name}`;

function typeSpec(type) {
  const inside = type.element && typeSpec(type.element);
  return {
    scalar: { type: type.schemaType },
    array: { type: "array", items: inside },
    map: { type: "object", additionalProperties: inside },
    object: { $ref: `#/types/${token(type.name)}` },
    enum: { $ref: `#/types/${token(type.name)}` },
    any: { $ref: "pulumi.json#/Any" },
  }[type.kind];
}

/** Functions cannot cross to another language. */
const portable = (properties) => properties.filter(({ type }) => type.kind !== "function");

function propertySpecs(properties) {
  const specOf = (property) => ({
    ...typeSpec(property.type),
    description: hoverText(property),
    default: property.default,
    secret: property.secret || undefined,
  });
  return Object.fromEntries(portable(properties).map((property) => [property.name, specOf(property)]));
}

function requiredNames(properties) {
  const names = portable(properties).flatMap(({ name, required }) => (required ? [name] : []));
  return names.length > 0 ? names : undefined;
}

function namedTypeSpec({ kind, values, properties }) {
  if (kind === "enum") return { type: "string", enum: values.map((value) => ({ value })) };
  return { type: "object", properties: propertySpecs(properties), required: requiredNames(properties) };
}

function resourceSpec({ description, inputs, outputs, example }) {
  const blocks = Object.entries(example).map(([language, code]) => `\`\`\`${language}\n${code}\`\`\``);
  const usage = ["{{% examples %}}", "## Example Usage", "{{% example %}}", ...blocks, "{{% /example %}}"];
  return {
    isComponent: true,
    description: [description, "", ...usage, "{{% /examples %}}"].join("\n"),
    inputProperties: propertySpecs(inputs),
    requiredInputs: requiredNames(inputs),
    // Marked secret, an output makes Java code that does not compile. Its value arrives as a secret all the same.
    properties: propertySpecs(outputs.map((output) => ({ ...output, secret: false }))),
    required: requiredNames(outputs),
  };
}

function pulumiSchema({ components, types }, manifest) {
  const byToken = (items, specOf) => Object.fromEntries(items.map((item) => [token(item.name), specOf(item)]));
  const versioned = { respectSchemaVersion: true };
  const schema = {
    name: "muster",
    displayName: "Muster",
    version: manifest.version,
    description: manifest.description,
    license: manifest.license,
    keywords: [...manifest.keywords, "kind/component"],
    language: {
      csharp: versioned,
      go: { ...versioned, generateResourceContainerTypes: true },
      nodejs: versioned,
      python: { ...versioned, inputTypes: "classes-and-dicts", pyproject: { enabled: true } },
    },
    resources: byToken(components, resourceSpec),
    types: byToken(types, namedTypeSpec),
  };
  return `${JSON.stringify(schema, undefined, 2)}\n`;
}

module.exports = { pulumiSchema };
