import type { Pending } from '../../client/batcher.js'
import type { Argument, Connection } from '../../client/connection.js'
import type { SharedSettings } from '../settings.js'
import { type Change, type ChangeResult, type Offer, Operation } from '../store.js'
import { Changed } from './scripts/change.js'

/** One change on its way to Redis, and what has become of it so far. */
export interface ChangeItem extends Pending<ChangeResult> {
  readonly change: Change
  /** Until it has been sent once. */
  offer: Offer | undefined
  /** One of `Changed`. */
  result: number
  /** Where its record was changed, and the name of the roll there. */
  connection: Connection | undefined
  name: number
  failure: { readonly error: unknown; readonly isPassing: boolean } | undefined
  /** Whether some readers could not see its marker. */
  wasUnseen: boolean
}

export type Outcomes = [index: number, result: number][]
/** Strong readers hold nothing under a marker, so its removal need not wait for them. */
export const UNDER_MARKER: readonly string[] = [Operation.unmark, Operation.handOver]

export function changeArguments(items: ChangeItem[], settings: SharedSettings): Argument[] {
  let operations = ''
  let detailed = false
  for (const { change } of items) {
    operations += change.operation
    detailed ||= change.token !== undefined || change.version !== undefined
  }
  const details = detailed ? items.flatMap(({ change }) => [change.token ?? '', change.version ?? '']) : []
  return [settings.doubleDelete, operations, ...details]
}

/** A letter for each, or one for all. */
export function operationsOf(items: ChangeItem[]): string {
  const first = items[0]?.change.operation ?? ''
  return items.every(({ change }) => change.operation === first)
    ? first
    : items.map(({ change }) => change.operation).join('')
}

export function noteOutcomes(
  items: ChangeItem[],
  results: Outcomes,
  connection: Connection,
  name: number,
): void {
  for (const item of items) {
    item.result = item.offer === undefined ? Changed.done : Changed.stored
    item.offer = undefined
    item.connection = connection
    item.name = name
  }
  for (const [index, result] of results) (items[index] as ChangeItem).result = result
}

export function failItems(items: ChangeItem[], error: unknown, isPassing = false): void {
  for (const item of items) item.failure ??= { error, isPassing }
}

/** Rejects an item that has failed, now that it has been broadcast. */
export function isUnfailed({ change, failure, reject }: ChangeItem): boolean {
  if (failure === undefined) return true
  change.wasBroadcast = true
  reject(failure.error)
  return false
}
