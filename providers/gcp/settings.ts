import { z } from "zod";

export const gcpSettings = z.strictObject({});
