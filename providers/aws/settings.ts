import { z } from "zod";

export const awsSettings = z.strictObject({});
