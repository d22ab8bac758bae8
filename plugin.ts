#!/usr/bin/env node
// The program `pulumi-resource-muster`, which serves Muster's components to Pulumi programs in any language.
import * as pulumi from "@pulumi/pulumi";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { catalog } from "./components/catalog.js";
import { useHost } from "./components/child.js";
import { EngineLink } from "./resources/hosts/engineLink.js";
import { childType, pluginResources } from "./resources/hosts/pluginResources.js";

function construct(name: string, type: string, args: pulumi.Inputs, options: pulumi.ComponentResourceOptions) {
  const entry = Object.entries(catalog).find(([component]) => type === `muster:index:${component}`)?.[1];
  if (!entry) throw new Error(`Muster has no component ${type}; it has ${Object.keys(catalog).join(", ")}`);
  // Pulumi's server leaves the time-out of a delete under the name that protobuf gives a reserved word.
  const { pb_delete, ...timeouts } = (options.customTimeouts ?? {}) as pulumi.CustomTimeouts & { pb_delete?: string };
  const customTimeouts = { delete: pb_delete, ...timeouts };
  // The component checks its arguments itself, as it must for a JavaScript program.
  const component = new entry.component(name, args as never, { ...options, customTimeouts });
  const outputs = Object.keys(entry.outputs.shape).map((key) => [key, Reflect.get(component, key)] as const);
  return { urn: component.urn, state: Object.fromEntries(outputs) };
}

function main(engineAddress: string): Promise<void> {
  const schema = readFileSync(join(__dirname, "../schema.json"), "utf8");
  const { version } = JSON.parse(schema) as { version: string };
  const link = new EngineLink(engineAddress);
  // Not the dynamic host: it runs from the project's node_modules, which other languages do not have.
  useHost((kind) => ({ type: childType(kind) }));
  const cancel = () => Promise.resolve(link.stop("the run was stopped"));
  const provider: pulumi.provider.Provider = {
    version,
    schema,
    cancel,
    ...pluginResources(link),
    async construct(...request) {
      await link.noteProgramRuns(pulumi.getProject(), pulumi.getStack());
      return construct(...request);
    },
  };
  return pulumi.provider.main(provider, [engineAddress]);
}

const engineAddress = process.argv.slice(2).findLast((argument) => /^[\w.]+:\d+$/.test(argument));
if (engineAddress) {
  void main(engineAddress);
} else {
  console.error("This is a Pulumi plugin. Put it on PATH, and the Pulumi CLI runs it when a program needs it.");
  process.exitCode = 1;
}
