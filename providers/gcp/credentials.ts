import type { AuthPlus } from "@googleapis/compute";
import { z } from "zod";
import { resolvePath } from "../../inputs/fields.js";
import { InputError, isRecord } from "../../inputs/parse.js";
import { readTextFile } from "../../inputs/textFile.js";
import { checked, findSetting, type Found, type Stack } from "./defaults.js";
import { accountEmail, apiEndpoint, type GcpSettings } from "./settings.js";

export const CLOUD_PLATFORM = "https://www.googleapis.com/auth/cloud-platform";

type Signer = InstanceType<AuthPlus["OAuth2"]> | InstanceType<AuthPlus["GoogleAuth"]>;

/** Who calls the API. It comes from the stack or the environment on every run, and so is never in state. */
export interface Credentials {
  accessToken?: string;
  /** The content of a credentials file. With neither, application default credentials are used. */
  file?: Record<string, unknown>;
  /** Whether a key signs its own tokens, so that no other server is asked for one. */
  selfSigned: boolean;
  impersonate?: { account: string; delegates: string[]; endpoint: string };
}

const refusal = (property: string, reason: string) => new InputError([{ property, reason }]);

export function findCredentials(settings: GcpSettings, stack: Stack): Credentials {
  const found = findSetting(stack, "accessToken", "credentials");
  const accessToken = found?.key === "accessToken" ? readToken(found) : undefined;
  const file = found?.key === "credentials" ? readFile(found) : undefined;
  if (settings.endpoint && !accessToken && file?.type !== "service_account") {
    throw refusal(
      "machine.gcp.endpoint",
      "needs static credentials: set gcp:accessToken or GOOGLE_OAUTH_ACCESS_TOKEN, or a service account key in " +
        "gcp:credentials or GOOGLE_CREDENTIALS. Default credentials are never sent to another endpoint",
    );
  }
  return { accessToken, file, selfSigned: Boolean(settings.endpoint), impersonate: findImpersonation(settings, stack) };
}

function readToken({ source, value }: Found): string {
  // The HTTP client would refuse it too, but quote it while doing so.
  if (/[^!-~]/.test(value)) throw refusal(source, "expected one access token, with no space or line break in it");
  return value;
}

/** No message here quotes the value or a parser's complaint about it: a mistyped path may be the key itself. */
function readFile({ source, value }: Found): Record<string, unknown> {
  let text: string;
  try {
    text = value.startsWith("{") ? value : readTextFile(resolvePath(value));
  } catch {
    throw refusal(source, "is neither JSON nor the path of a file that can be read");
  }
  try {
    const file: unknown = JSON.parse(text);
    if (isRecord(file) && typeof file.type === "string") return file;
  } catch {
    // Refused below.
  }
  throw refusal(source, 'expected the JSON of a Google credentials file, with a "type" such as "service_account"');
}

function findImpersonation(settings: GcpSettings, stack: Stack): Credentials["impersonate"] {
  const account =
    settings.impersonateServiceAccount ?? checked(findSetting(stack, "impersonateServiceAccount"), accountEmail());
  if (!account) return undefined;
  const endpoint = checked(findSetting(stack, "iamCredentialsCustomEndpoint"), apiEndpoint());
  if (settings.endpoint && !endpoint) {
    throw refusal("machine.gcp.endpoint", `needs gcp:iamCredentialsCustomEndpoint too, to impersonate ${account}`);
  }
  const delegates = checked(findSetting(stack, "impersonateServiceAccountDelegates"), z.array(z.string())) ?? [];
  return { account, delegates, endpoint: endpoint ?? "https://iamcredentials.googleapis.com" };
}

/** What signs the SDK's requests. */
export function signerFor(auth: AuthPlus, credentials: Credentials, projectId: string): Signer {
  const source = ownSigner(auth, credentials, projectId);
  if (!credentials.impersonate) return source;
  const { account, delegates, endpoint } = credentials.impersonate;
  const pathOf = (email: string) => (email.startsWith("projects/") ? email : `projects/-/serviceAccounts/${email}`);
  const signer = new auth.OAuth2();
  signer.refreshHandler = async () => {
    const { data } = await source.request<{ accessToken: string; expireTime: string }>({
      method: "POST",
      url: new URL(`/v1/${pathOf(account)}:generateAccessToken`, endpoint),
      data: { scope: [CLOUD_PLATFORM], delegates: delegates.map(pathOf) },
      timeout: 60_000,
    });
    return { access_token: data.accessToken, expiry_date: Date.parse(data.expireTime) };
  };
  return signer;
}

function ownSigner(auth: AuthPlus, { accessToken, file, selfSigned }: Credentials, projectId: string): Signer {
  if (accessToken) {
    const signer = new auth.OAuth2();
    signer.setCredentials({ access_token: accessToken });
    return signer;
  }
  // Given the project, the library does not look for one through gcloud or the metadata server.
  const signer = new auth.GoogleAuth({ credentials: file, scopes: [CLOUD_PLATFORM], projectId });
  signer.useJWTAccessWithScope = selfSigned;
  return signer;
}
