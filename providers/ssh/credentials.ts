import { createPrivateKey } from "node:crypto";
import { existsSync } from "node:fs";
import { type AnyAuthMethod, type ParsedKey, utils } from "ssh2";
import { resolvePath } from "../../inputs/fields.js";
import { readTextFile } from "../../inputs/textFile.js";
import { ProviderError } from "../builtIn.js";
import type { SshLogin } from "./settings.js";

const USUAL_KEYS = ["id_ed25519", "id_ecdsa", "id_rsa"];

function invalid(key: string, { address }: SshLogin, reason: string): ProviderError {
  return new ProviderError(`machine.ssh: \`${key}\` for ${address} ${reason}`, "InvalidSettings");
}

/** The ways to log in, in the order they are tried. */
export function authMethods(login: SshLogin): AnyAuthMethod[] {
  const { user: username = "root", privateKey, password } = login;
  const noneGiven = privateKey === undefined && password === undefined && !login.agent;
  const agent = (login.agent ?? noneGiven) ? process.env.SSH_AUTH_SOCK : undefined;
  if (login.agent && !agent) throw invalid("agent", login, "is set, but SSH_AUTH_SOCK is not");

  const keys = privateKey !== undefined ? [givenKey(privateKey, login)] : noneGiven ? usualKeys(login) : [];
  const methods = keys.map((key): AnyAuthMethod => ({ type: "publickey", username, key }));
  if (agent) methods.push({ type: "agent", username, agent });
  if (password !== undefined) {
    methods.push(
      { type: "password", username, password },
      {
        type: "keyboard-interactive",
        username,
        prompt: (_name, _instructions, _language, prompts, finish) => finish(prompts.map(() => password)),
      },
    );
  }
  if (methods.length === 0) throw invalid("privateKey", login, "is needed, or `password`, or a running agent");
  return methods;
}

function givenKey(setting: string, login: SshLogin): ParsedKey {
  const isContent = /PRIVATE KEY|^PuTTY-User-Key-File/.test(setting);
  // The setting is not quoted, since it may be a key that was mangled.
  if (!isContent && !existsSync(resolvePath(setting))) {
    throw invalid("privateKey", login, "is neither a private key nor the path of a file");
  }
  const key = parseKey(isContent ? setting : readTextFile(resolvePath(setting)), login.passphrase);
  if (key instanceof Error) throw invalid("privateKey", login, `cannot be used: ${key.message}`);
  return key;
}

function usualKeys({ passphrase }: SshLogin): ParsedKey[] {
  return USUAL_KEYS.map((name) => resolvePath(`~/.ssh/${name}`))
    .filter(existsSync)
    .map((path) => parseKey(readTextFile(path), passphrase))
    .filter((key): key is ParsedKey => !(key instanceof Error));
}

// Unlocking a key is slow by design, and many hosts share one.
const parsed = new Map<string, ParsedKey | Error>();

function parseKey(text: string, passphrase: string | undefined): ParsedKey | Error {
  const id = JSON.stringify([text, passphrase]);
  const key = parsed.get(id) ?? parseAnew(text.trim().replace(/^[ \t]+|\r/gm, ""), passphrase);
  parsed.set(id, key);
  return key;
}

function parseAnew(text: string, passphrase: string | undefined): ParsedKey | Error {
  if (/BEGIN (ENCRYPTED )?PRIVATE KEY/.test(text)) {
    // ssh2 does not read PKCS #8, which is what OpenSSL writes.
    try {
      const key = createPrivateKey({ key: text, passphrase: passphrase ?? "" });
      return utils.parseKey(key.export({ format: "pem", type: key.asymmetricKeyType === "rsa" ? "pkcs1" : "sec1" }));
    } catch {
      return new Error("a PKCS #8 key has to be RSA or ECDSA, and have its `passphrase` if it is encrypted");
    }
  }
  const key = utils.parseKey(text, passphrase);
  return key instanceof Error || key.isPrivateKey() ? key : new Error("it is a public key");
}
