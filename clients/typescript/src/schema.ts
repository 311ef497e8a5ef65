// Reads Standard Schemas (https://standardschema.dev) and plain JSON Schemas.

import { convertForZod, zodOptions } from "./zod.js";

/** A JSON Schema. */
export type JsonSchema = object & { readonly "~standard"?: never } & (
    Readonly<Record<string, unknown>> | { readonly type?: unknown }
  );

type Side = "input" | "output";

export interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

export type Validated<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A schema of zod, Valibot, ArkType or any other library that follows Standard Schema. */
export interface StandardSchema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly vendor: string;
    readonly validate: (value: unknown) => Validated<Output> | Promise<Validated<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly jsonSchema?: Record<
      Side,
      (options: { target: string; libraryOptions?: Record<string, unknown> }) => object
    >;
  };
}

export function isStandard(schema: object | undefined): schema is StandardSchema {
  return schema !== undefined && "~standard" in schema;
}

/** The JSON Schema of what a schema takes, or of what it gives. */
export function jsonSchemaOf(schema: StandardSchema | JsonSchema, side: Side): JsonSchema {
  if (!isStandard(schema)) return schema;
  const { vendor, jsonSchema } = schema["~standard"];
  if (!jsonSchema) {
    throw new TypeError(
      `this ${vendor} schema cannot describe itself: give its JSON Schema as ${side}JsonSchema`,
    );
  }
  const options = vendor === "zod" ? { libraryOptions: zodOptions(side === "input") } : {};
  const described = jsonSchema[side]({ target: "draft-2020-12", ...options });
  // Most libraries drop unknown keys, and the code would never learn that it misspelt one.
  const closed = side === "input" && "properties" in described && { additionalProperties: false };
  return { ...closed, ...described };
}

/** Validates values that came as JSON, and may change them in place. */
export async function validateJson<Output>(
  schema: StandardSchema<unknown, Output>,
  value: object,
): Promise<Validated<Output>> {
  const standard = schema["~standard"];
  for (;;) {
    const validated = await standard.validate(value);
    if (!validated.issues || standard.vendor !== "zod") return validated;
    if (!convertForZod(value, validated.issues)) return validated;
  }
}

/** Where an issue is, such as `rows.0.price`. */
export function placeOf({ path = [] }: Issue): string {
  return path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
}
