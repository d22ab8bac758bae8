import type * as pulumi from "@pulumi/pulumi";
import { createHash } from "node:crypto";

/** What the supporting resources of one pool share. */
export interface Scope {
  parent: pulumi.ComponentResource;
  name: string;
  /**
   * Their name in Google Cloud. An alias changes it, so every resource ignores changes to it: another service account
   * would replace every machine.
   */
  cloudName: Promise<string>;
}

export function scopeOf(parent: pulumi.ComponentResource, name: string): Scope {
  // As a promise, since the Output would make each child wait for all the others.
  const urn = new Promise<string>((resolve) => parent.urn.apply(resolve));
  return { parent, name, cloudName: urn.then((text) => cloudName(name, text)) };
}

/** Fits a service account's 30 characters, and differs between the stacks that share a project. */
function cloudName(name: string, urn: string): string {
  const words = name.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  const digest = createHash("sha256").update(urn).digest("hex").slice(0, 8);
  return `muster-${words.join("-").slice(0, 14)}-${digest}`.replace(/-+/g, "-");
}
