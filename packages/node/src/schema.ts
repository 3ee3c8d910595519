// A schema is plain JSON Schema, or that of a library such as Zod 4.2, by the Standard JSON Schema interface.

import { ArgumentError } from "./errors.js";

export type JsonSchema = Record<string, unknown>;

type Validated<T> = { value: T; issues?: undefined } | { issues: readonly { message: string }[] };

interface StandardSchema<T> {
  "~standard": {
    validate(value: unknown): Validated<T> | Promise<Validated<T>>;
    jsonSchema: { input(options: { target: "draft-2020-12" }): JsonSchema };
  };
}

export type Schema<T = unknown> = StandardSchema<T> | (JsonSchema & { "~standard"?: undefined });

export function toJsonSchema(schema: Schema): JsonSchema {
  const standard = schema["~standard"];
  if (!standard) return schema as JsonSchema;
  if (!standard.jsonSchema) {
    throw new ArgumentError("this schema cannot give its JSON Schema. Upgrade its library, or pass a JSON Schema");
  }
  return standard.jsonSchema.input({ target: "draft-2020-12" });
}

/** The value fits the JSON Schema already. A library's schema may still transform or refuse it. */
export async function load<T>(schema: Schema<T>, value: unknown): Promise<T> {
  const validated = await schema["~standard"]?.validate(value);
  if (!validated) return value as T;
  if (validated.issues) throw new ArgumentError(validated.issues.map((issue) => issue.message).join("; "));
  return validated.value;
}
