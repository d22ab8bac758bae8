const { defaultOf, typesUsedBy } = require("./model.js");

const INTRODUCTION = `<!-- Written by scripts/generate from the definitions of the inputs. Change those, not this file. -->

# Reference

Every input and output, by its name in TypeScript and YAML. [Other languages](languages.md) spell the names their own
way. Any input may be another resource's output. Numbers and booleans may also be text, as stack configuration gives
them. A duration has a unit: \`90s\`, \`15m\`, \`1h30m\`.`;

const link = (name) => `[${name}](#${name.toLowerCase()})`;
const row = (cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|").replaceAll("\n", " ")).join(" | ")} |`;

function typeText(type) {
  const inside = type.element && typeText(type.element);
  return {
    scalar: type.schemaType,
    array: `list of ${inside}`,
    map: `map of ${inside}`,
    object: type.properties?.length > 0 ? link(type.name) : "`{}`",
    enum: type.values?.map((value) => `\`${value}\``).join(" or "),
    function: "function, in Node programs only",
    any: "any value",
  }[type.kind];
}

function table(heading, properties) {
  const hasDefaults = heading === "Input";
  const headings = [heading, "Type", ...(hasDefaults ? ["Default"] : []), "Meaning"];
  const cellsOf = (property) => [
    `\`${property.name}\``,
    `${typeText(property.type)}${property.secret ? ", secret" : ""}`,
    ...(hasDefaults ? [property.required ? "**required**" : (defaultOf(property) ?? "")] : []),
    property.description,
  ];
  return [headings, headings.map(() => "---"), ...properties.map(cellsOf)].map(row).join("\n");
}

function referencePage({ components }) {
  const shown = new Set();
  // A type is explained under the first component that uses it.
  const typeSections = (heading, properties) =>
    typesUsedBy(properties)
      .filter((type) => type.properties?.length > 0 && !shown.has(type) && shown.add(type))
      .flatMap((type) => [`### ${type.name}`, table(heading, type.properties)]);
  const sections = components.flatMap(({ name, description, inputs, outputs, example }) => [
    `## ${name}`,
    description,
    `\`\`\`ts\n${example.typescript}\`\`\``,
    table("Input", inputs),
    ...(outputs.length > 0 ? [table("Output", outputs)] : []),
    ...typeSections("Input", inputs),
    ...typeSections("Output", outputs),
  ]);
  const contents = components.map(({ name }) => `- ${link(name)}`).join("\n");
  return `${[INTRODUCTION, contents, ...sections].join("\n\n")}\n`;
}

module.exports = { referencePage };
