import { z } from "zod";

const text = z.string().nullish();
export const scalar = z.union([z.string(), z.number(), z.boolean()]).transform(String);
// kubectl reads YAML 1.1, where `yes` and `off` are booleans.
const flag = z.union([z.boolean(), z.stringbool()]).nullish();

// The order of the keys in these two is their order in `Kubeconfig.text`, which Pulumi compares between runs.
export const writtenCluster = z.looseObject({
  server: text,
  "certificate-authority": text,
  "certificate-authority-data": text,
  "insecure-skip-tls-verify": flag,
  "tls-server-name": text,
  "proxy-url": text,
});
export const writtenUser = z.looseObject({
  token: text,
  tokenFile: text,
  "client-certificate": text,
  "client-certificate-data": text,
  "client-key": text,
  "client-key-data": text,
  exec: z.looseObject({ command: z.string() }).nullish(),
  as: text,
  "as-uid": text,
  "as-groups": z.array(z.string()).nullish(),
});

export const contextEntry = z.looseObject({ cluster: scalar, user: scalar.nullish() });

export const clusterEntry = writtenCluster.extend({
  "disable-compression": flag,
  extensions: z.array(z.object({ name: scalar.nullish(), extension: z.unknown().optional() })).nullish(),
});

const execEntry = z.object({
  apiVersion: text,
  command: z.string().min(1, "is empty"),
  args: z.array(scalar).nullish(),
  env: z.array(z.object({ name: z.string(), value: scalar.nullish() })).nullish(),
  installHint: text,
  provideClusterInfo: flag,
  interactiveMode: text,
});

export const userEntry = writtenUser.extend({
  exec: execEntry.nullish(),
  "auth-provider": z.object({ name: z.string(), config: z.record(z.string(), scalar.nullish()).nullish() }).nullish(),
  username: scalar.nullish(),
  password: scalar.nullish(),
  "as-user-extra": z.record(z.string(), z.array(z.string()).nullish()).nullish(),
});

export type ClusterEntry = z.output<typeof clusterEntry>;
export type ExecEntry = z.output<typeof execEntry>;
export type UserEntry = z.output<typeof userEntry>;
