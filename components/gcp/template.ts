import * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import { DEFAULT_DISK_GB } from "../../providers/gcp/settings.js";
import type { SetByPreset } from "./inputs.js";
import type { Scope } from "./scope.js";

export type TemplateArgs = Partial<Omit<gcp.compute.InstanceTemplateArgs, SetByPreset>>;

/** It is part of a pool's revision, so what this returns for a machine type that works must never change. */
export function defaultImage(machineType: string): string {
  const architecture = /^[a-z]\d+a-|^a4x-/.test(machineType) ? "arm64" : "amd64";
  return `projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-${architecture}`;
}

/**
 * Google wants a machine type and a boot disk in every template, and the pool overrides both. Changes to them are
 * ignored, since a template can only be replaced, and its machines with it.
 */
export function createTemplate(
  { parent, name, cloudName }: Scope,
  args: TemplateArgs,
  base: Record<"project" | "machineType" | "image" | "subnetwork", pulumi.Input<string>>,
): gcp.compute.InstanceTemplate {
  const boot = { boot: true, autoDelete: true, diskSizeGb: DEFAULT_DISK_GB, sourceImage: base.image };
  return new gcp.compute.InstanceTemplate(
    name,
    {
      ...(!args.name && { namePrefix: cloudName.then((text) => `${text}-`) }),
      ...args,
      project: base.project,
      machineType: base.machineType,
      disks: pulumi.output(args.disks ?? []).apply((others) => [boot, ...others]),
      networkInterfaces: [{ subnetwork: base.subnetwork }],
    },
    { parent, ignoreChanges: ["namePrefix", "machineType", "disks[0].sourceImage"] },
  );
}
