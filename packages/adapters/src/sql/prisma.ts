import { setImmediate } from 'node:timers/promises'
import type { Tiercel } from 'tiercel'

/** What Prisma's `$extends` takes. */
export interface PrismaExtension {
  readonly name: string
  readonly query: {
    $allOperations<Args, Result>(operation: {
      args: Args
      query(args: Args): Promise<Result>
    }): Promise<Result>
  }
}

/**
 * Prisma gathers some operations of one tick, and sends them all in the async context of the first. So one that a loader
 * or a write function makes is given a turn of the event loop to itself.
 */
export function prismaExtension({ extension }: Tiercel): PrismaExtension {
  return {
    name: 'tiercel',
    query: {
      $allOperations: ({ args, query }) =>
        extension.hasCaller ? setImmediate().then(() => query(args)) : query(args),
    },
  }
}
