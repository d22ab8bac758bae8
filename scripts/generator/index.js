const fs = require("node:fs");
const path = require("node:path");
const prettier = require("prettier");
const { catalog } = require("../../dist/components/catalog.js");
const manifest = require("../../package.json");
const { argsFile } = require("./argsFile.js");
const { exampleOf } = require("./examples.js");
const { readModel } = require("./model.js");
const { pulumiSchema } = require("./pulumiSchema.js");
const { referencePage } = require("./referencePage.js");

const ROOT = path.resolve(__dirname, "../..");

async function formatted(file, text) {
  const filepath = path.join(ROOT, file);
  return prettier.format(text, { ...(await prettier.resolveConfig(filepath)), filepath });
}

/** What each generated file should hold, by its path in the repository. */
async function generatedFiles() {
  const model = readModel(catalog);
  for (const component of model.components) {
    component.example = await exampleOf(component, catalog[component.name].inputs);
  }
  return new Map([
    ["schema.json", pulumiSchema(model, manifest)],
    ["components/args.ts", await formatted("components/args.ts", argsFile(model))],
    ["docs/reference.md", referencePage(model)],
  ]);
}

if (require.main === module) {
  generatedFiles().then(
    (files) => files.forEach((text, file) => fs.writeFileSync(path.join(ROOT, file), text)),
    (error) => {
      console.error(error.message);
      process.exitCode = 1;
    },
  );
}

module.exports = { generatedFiles };
