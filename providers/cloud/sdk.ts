/** Loads an optional dependency, as in `loadSdk("aws", "@aws-sdk/client-ec2", () => import("@aws-sdk/client-ec2"))`. */
export async function loadSdk<Sdk>(provider: string, name: string, load: () => Promise<Sdk>): Promise<Sdk> {
  try {
    return await load();
  } catch (cause) {
    const missing = cause instanceof Error && "code" in cause && String(cause.code).endsWith("MODULE_NOT_FOUND");
    if (!missing) throw cause;
    throw new Error(`machine.${provider} needs the package ${name}, which is not installed. Run: npm install ${name}`, {
      cause,
    });
  }
}
