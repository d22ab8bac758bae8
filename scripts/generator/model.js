// Reads zod definitions into the plain description that the schema, the TypeScript arguments and the reference share.
//
// A type is one of:
//   { kind: "scalar", schemaType, spellings }   `spellings` are the JavaScript types that it accepts
//   { kind: "array" | "map", element }
//   { kind: "object", name, properties } or { kind: "enum", name, values }
//   { kind: "function", tsType }                for Node programs only
//   { kind: "any" }
const { isDeepStrictEqual } = require("node:util");

const WRAPPERS = ["optional", "nullable", "default", "prefault", "nonoptional", "readonly"];

/** The definition inside its wrappers and transforms, with the notes of all layers. The outer ones win. */
function unwrap(schema) {
  const { def } = schema;
  const isPreprocessed = def.type === "pipe" && def.in.def.type === "transform";
  const inner = WRAPPERS.includes(def.type) ? def.innerType : isPreprocessed ? def.out : def.in;
  const below = inner ? unwrap(inner) : { core: schema };
  const fallback = "defaultValue" in def ? def.defaultValue : below.fallback;
  return { core: below.core, meta: { ...below.meta, ...schema.meta() }, fallback };
}

function spellingsOf(schema) {
  const { def } = unwrap(schema).core;
  if (def.type === "union") return [...new Set(def.options.flatMap(spellingsOf))];
  if (def.type === "literal" || def.type === "enum") return ["string"];
  return [def.type];
}

class Reader {
  /** Object and enum types by name, in the order in which they are first used. */
  types = new Map();
  problems = [];

  properties(schema, path) {
    return Object.entries(unwrap(schema).core.shape).map(([name, field]) => this.property(name, field, path));
  }

  property(name, schema, parent) {
    const path = `${parent}.${name}`;
    const { meta, fallback } = unwrap(schema);
    if (!meta.description) this.problems.push(`${path} needs .describe()`);
    const type = this.type(schema, path);
    const absent = schema.safeParse(undefined);
    const isShown = fallback !== undefined && (type.kind === "scalar" || type.kind === "enum") && !meta.defaultText;
    // `.default()` takes a value as it is after parsing, such as milliseconds, which a user could not write.
    if (isShown && !isDeepStrictEqual(schema.safeParse(fallback).data, absent.data)) {
      this.problems.push(`${path} needs .prefault() with a value as users write it, or a defaultText`);
    }
    const isFilled = typeof fallback === "object" && Object.keys(fallback).length > 0;
    return {
      name,
      type,
      description: meta.description ?? "",
      required: !absent.success,
      secret: meta.secret === true,
      default: !isShown ? undefined : type.schemaType === "string" ? String(fallback) : fallback,
      defaultText: meta.defaultText ?? (isFilled ? `\`${JSON.stringify(fallback)}\`` : undefined),
    };
  }

  type(schema, path) {
    const { core, meta } = unwrap(schema);
    const { def } = core;
    if (meta.tsType) return { kind: "function", tsType: meta.tsType };
    if (def.type === "any" || def.type === "unknown") return { kind: "any" };
    if (def.type === "array") return { kind: "array", element: this.type(def.element, path) };
    if (def.type === "record") return { kind: "map", element: this.type(def.valueType, path) };
    if (def.type === "enum") return this.named(meta.typeName, path, () => ({ kind: "enum", values: core.options }));
    if (def.type === "object") {
      return this.named(meta.typeName, path, () => ({ kind: "object", properties: this.properties(core, path) }));
    }
    const spellings = spellingsOf(core);
    const schemaType = meta.schemaType ?? (core.isInt ? "integer" : spellings.join(" or "));
    if (!["string", "integer", "number", "boolean"].includes(schemaType)) {
      this.problems.push(`${path} is ${schemaType}, and other languages need one type`);
    }
    return { kind: "scalar", schemaType, spellings };
  }

  named(name, path, read) {
    if (!name) this.problems.push(`${path} needs .meta({ typeName })`);
    const earlier = this.types.get(name);
    // Holds the type's place ahead of the types inside it.
    if (!earlier) this.types.set(name, undefined);
    const type = { name, ...read() };
    if (!earlier) this.types.set(name, type);
    else if (name && !isDeepStrictEqual(earlier, type)) this.problems.push(`${path} reuses the type name ${name}`);
    return earlier ?? type;
  }
}

/** Throws with every definition that cannot be expressed in other languages. */
function readModel(catalog) {
  const reader = new Reader();
  const components = Object.entries(catalog).map(([name, { description, inputs, outputs }]) => {
    return { name, description, inputs: reader.properties(inputs, name), outputs: reader.properties(outputs, name) };
  });
  for (const { name } of components) {
    if (reader.types.has(name)) reader.problems.push(`${name} is the name of both a component and a type`);
  }
  if (reader.problems.length > 0) throw new Error([...new Set(reader.problems)].join("\n"));
  return { components, types: [...reader.types.values()] };
}

/** The object and enum types that these properties use, at any depth. */
function typesUsedBy(properties) {
  const within = (type) =>
    type.element ? within(type.element) : type.name ? [type, ...typesUsedBy(type.properties ?? [])] : [];
  return [...new Set(properties.flatMap(({ type }) => within(type)))];
}

/** A property's default in Markdown, if it has one. */
function defaultOf(property) {
  return property.default === undefined ? property.defaultText : `\`${property.default}\``;
}

/** A property's description with its default, for hover text. */
function hoverText(property) {
  const fallback = defaultOf(property);
  return fallback === undefined ? property.description : `${property.description} Default: ${fallback}.`;
}

module.exports = { readModel, typesUsedBy, defaultOf, hoverText };
