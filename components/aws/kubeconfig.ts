import * as pulumi from "@pulumi/pulumi";
import { resolvePath } from "../../inputs/fields.js";
import { quote } from "../../lifecycle/join/shell.js";
import { rolesToAssume, sessionOf } from "../../providers/aws/credentials.js";
import { readStackSettings } from "../../providers/aws/stackSettings.js";
import type { EksCluster } from "./cluster.js";

/** Each role's keys reach the next command through the environment, and so are in no process's arguments. */
const ASSUME = `assume() {
  keys=$(aws sts "$@" --query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]' --output text) || exit
  set -- $keys
  export AWS_ACCESS_KEY_ID="$1" AWS_SECRET_ACCESS_KEY="$2" AWS_SESSION_TOKEN="$3"
}`;

/** Holds no token, which would have expired by the time of a destroy. */
export function kubeconfigOf(pool: pulumi.Resource, cluster: EksCluster, ownProfile?: string): string {
  const { name, server, caCertificate } = cluster;
  const exec = { apiVersion: "client.authentication.k8s.io/v1beta1", ...loginCommand(pool, cluster, ownProfile) };
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    "current-context": name,
    clusters: [{ name, cluster: { server, "certificate-authority-data": caCertificate } }],
    users: [{ name, user: { exec } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  });
}

/** Logs in as whoever makes the EC2 calls. `get-token` alone can assume one role, by nothing but its ARN. */
function loginCommand(pool: pulumi.Resource, { name, region }: EksCluster, ownProfile?: string) {
  const stack = readStackSettings({ stackSetting: (key) => pulumi.runtime.getConfig(key) });
  const roles = rolesToAssume(stack);
  const web = ownProfile ? undefined : stack["aws:assumeRoleWithWebIdentity"];
  const profile = ownProfile ?? stack["aws:profile"];
  const asProfile = profile ? ["--profile", profile] : [];
  const getToken = ["eks", "get-token", "--cluster-name", name, "--region", region, "--output", "json"];
  const last = roles.at(-1);
  const plain = {
    command: "aws",
    args: [...getToken, ...asProfile, ...(last ? ["--role-arn", `${last.RoleArn}`] : [])],
  };
  if (!web?.roleArn && roles.length < 2 && !(last?.ExternalId ?? last?.SourceIdentity ?? last?.Tags)) return plain;

  const tokenFile = web?.webIdentityTokenFile ?? process.env.AWS_WEB_IDENTITY_TOKEN_FILE;
  if (process.platform === "win32" || (web?.roleArn && (web.webIdentityToken || !tokenFile))) {
    const why = process.platform === "win32" ? "Windows has no sh" : "a web identity's token cannot be stored";
    const wayOut = "Set profile to one that assumes them, or give a kubeconfig";
    void pulumi.log.warn(`aws eks get-token cannot assume the stack's roles as Pulumi does: ${why}. ${wayOut}.`, pool);
    return plain;
  }
  const request = (action: string, input: object) => [
    action,
    "--region",
    region,
    "--cli-input-json",
    JSON.stringify(input),
  ];
  const steps = roles.map((role) => request("assume-role", role));
  if (web?.roleArn) {
    // The variable may name another file in a later run.
    const path = web.webIdentityTokenFile && resolvePath(web.webIdentityTokenFile);
    steps.unshift([...request("assume-role-with-web-identity", sessionOf(web)), "--web-identity-token"]);
    return shell(steps, path ? quote(`file://${path}`) : '"file://$AWS_WEB_IDENTITY_TOKEN_FILE"', getToken);
  }
  return shell(steps, asProfile.map(quote).join(" "), getToken);
}

/** `firstLogin` is shell text that ends the first step. */
function shell(steps: string[][], firstLogin: string, getToken: string[]) {
  const lines = steps.map((words, index) => `assume ${words.map(quote).join(" ")} ${index === 0 ? firstLogin : ""}`);
  return { command: "sh", args: ["-c", [ASSUME, ...lines, `exec aws ${getToken.map(quote).join(" ")}`].join("\n")] };
}
