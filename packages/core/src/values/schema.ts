import { formatPath, ValueError } from './value-error.js'

interface SchemaResult {
  readonly issues?:
    | readonly {
        readonly message: string
        readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined
      }[]
    | undefined
}

/**
 * A validator that follows Standard Schema, as those of Zod, Valibot and ArkType do. It must be synchronous.
 * It only accepts or rejects: its output, with any defaults and transforms, is not used.
 */
export interface StandardSchema {
  readonly '~standard': {
    readonly version: 1
    readonly validate: (value: unknown) => SchemaResult | Promise<SchemaResult>
  }
}

/** Throws a `ValueError` unless `value` passes. */
export function checkSchema(cache: string, schema: StandardSchema, value: unknown): void {
  const result = schema['~standard'].validate(value)
  if ('then' in result) {
    // Nobody waits for this answer, so its failure must not become an unhandled rejection.
    result.then(undefined, () => {})
    throw new ValueError(
      cache,
      'value',
      'cannot be checked by an asynchronous schema; do such checks in the loader',
    )
  }
  if (!result.issues) return
  const steps = Array.from(result.issues[0]?.path ?? [], (step) =>
    typeof step === 'object' ? step.key : step,
  )
  // Validators quote the value in their messages, so those stay out of ours, which may be logged.
  const problem = 'does not pass the schema; the cause of this error lists the issues'
  throw new ValueError(cache, formatPath(steps), problem, { cause: result.issues })
}
