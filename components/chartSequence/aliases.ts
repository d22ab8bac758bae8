import * as pulumi from "@pulumi/pulumi";

/** The names that a component's `aliases` give it. One that only changes the parent or type keeps `name`. */
export function formerNames(name: string, { aliases = [] }: pulumi.ComponentResourceOptions = {}): string[] {
  return aliases.flatMap((alias) => {
    if (typeof alias === "string") return alias.split("::").slice(3).join("::");
    // An Output could make the releases depend on their own ancestor, and so on each other.
    if (pulumi.Output.isInstance(alias) || alias instanceof Promise) return [];
    const former = alias.name || name;
    return typeof former === "string" ? former : [];
  });
}
