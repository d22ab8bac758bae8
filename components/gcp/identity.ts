import * as gcp from "@pulumi/gcp";
import * as pulumi from "@pulumi/pulumi";
import type { Scope } from "./scope.js";

const DEFAULT_ROLES = ["roles/logging.logWriter", "roles/monitoring.metricWriter", "roles/artifactregistry.reader"];

/** A service account for the machines, with its roles in the project. */
export function createIdentity(
  { parent, name, cloudName }: Scope,
  project: pulumi.Input<string>,
  roles = DEFAULT_ROLES,
): { email: pulumi.Output<string>; grants: pulumi.Resource[] } {
  const { email } = new gcp.serviceaccount.Account(
    name,
    { project, accountId: cloudName, displayName: "Kubernetes nodes" },
    { parent, ignoreChanges: ["accountId"] },
  );
  const member = pulumi.interpolate`serviceAccount:${email}`;
  const grants = [...new Set(roles)].map(
    (role) => new gcp.projects.IAMMember(`${name}-${role}`, { project, role, member }, { parent }),
  );
  return { email, grants };
}
