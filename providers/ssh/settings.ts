import { z } from "zod";

export const sshSettings = z.strictObject({});
