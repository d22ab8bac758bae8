import { z } from "zod";

export const aksSettings = z.strictObject({});
