import { z } from "zod";

export const azureSettings = z.strictObject({});
