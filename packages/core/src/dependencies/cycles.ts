import { CycleError } from '../api/errors.js'
import type { Address } from '../keys/address.js'
import { show } from '../runtime/options.js'
import type { CalledFor, Caller } from './caller.js'
import type { Party } from './parties.js'

/** Loaders may wait for one another in a chain of this length. */
const MOST_DEPTH = 10_000

/** A load, and the one that it is waiting for. */
interface Step {
  readonly cache: Party
  readonly load: CalledFor
  readonly isBatched: boolean
  readonly next: Step | undefined
}

/**
 * Whether a load of this key is waiting for `caller`, at any distance. It throws if that is certainly a cycle. With a
 * batch on the way it may be none: one key of a batch can need another.
 */
export function waitsFor(caller: Caller, cache: Party, address: Address): boolean {
  if (caller.depth >= MOST_DEPTH)
    throw new RangeError(
      `cache ${show(cache.name)}: loaders may be nested ${MOST_DEPTH} deep; one reads ever more keys`,
    )
  caller.nest()
  if (!cache.nesting.has(address.id)) return false
  const queue = new Map<Caller, Step | undefined>([[caller, undefined]])
  for (const [each, next] of queue) {
    const { loader, parent, isOver } = each
    if (isOver) continue
    if (loader === undefined) {
      if (parent !== undefined && !queue.has(parent)) queue.set(parent, next)
      continue
    }
    for (const load of loader.loads) {
      const isBatched = loader.loads.length > 1 || next?.isBatched === true
      const step = { cache: loader.cache, load, isBatched, next }
      if (loader.cache === cache && load.id === address.id) {
        if (isBatched) return true
        throw cycleError(step)
      }
      for (const waiting of load.waiters.callers ?? []) if (!queue.has(waiting)) queue.set(waiting, step)
    }
  }
  return false
}

function cycleError(first: Step): CycleError {
  const steps: Step[] = []
  for (let step: Step | undefined = first; step !== undefined; step = step.next) steps.push(step)
  steps.push(first)
  // A key may be a token, which must stay out of logs.
  const names = steps.map(({ cache }) => show(cache.name))
  return new CycleError(
    `cache ${show(first.cache.name)}: loaders read each other in a cycle: ${names.join(' -> ')}; have one of them ask the source instead`,
    steps.map(({ cache, load }) => ({ cache: cache.name, key: load.key })),
  )
}
