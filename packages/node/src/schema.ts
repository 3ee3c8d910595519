// A schema is plain JSON Schema, or that of a library such as Zod 4.2, by the Standard JSON Schema interface.

import { ArgumentError } from "./errors.js";

export type JsonSchema = Record<string, unknown>;

interface Issue {
  message: string;
  path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined;
}

type Validated<T> = { value: T; issues?: undefined } | { issues: readonly Issue[] };

interface StandardSchema<T> {
  "~standard": {
    validate(value: unknown): Validated<T> | Promise<Validated<T>>;
    jsonSchema: { input(options: { target: "draft-2020-12" }): JsonSchema };
  };
}

export type Schema<T = unknown> = StandardSchema<T> | { type?: unknown; "~standard"?: undefined } | JsonSchema;

function standardOf<T>(schema: Schema<T>): StandardSchema<T>["~standard"] | undefined {
  return (schema as Partial<StandardSchema<T>>)["~standard"];
}

export function toJsonSchema(schema: Schema): JsonSchema {
  try {
    const standard = standardOf(schema);
    return standard ? standard.jsonSchema.input({ target: "draft-2020-12" }) : (schema as JsonSchema);
  } catch (error) {
    throw new ArgumentError(`give a JSON Schema, or a schema that can make one (${String(error)})`);
  }
}

/** The value fits the JSON Schema already. A library's schema may still transform or refuse it. */
export async function load<T>(schema: Schema<T>, value: unknown): Promise<T> {
  const validated = await standardOf(schema)?.validate(value);
  if (!validated) return value as T;
  if (validated.issues) throw new ArgumentError(validated.issues.map(describe).join("; "));
  return validated.value;
}

function describe({ message, path = [] }: Issue): string {
  const place = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
  return place ? `${place}: ${message}` : message;
}
