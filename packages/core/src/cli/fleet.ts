import type { Mode } from '../api/policy.js'
import type { Tiercel } from '../api/tiercel.js'
import { Instance } from '../instance/instance.js'
import { check, label } from '../runtime/options.js'
import { ask, reportsOn } from './ask.js'
import { UsageError } from './command.js'
import { nearest } from './nearest.js'
import { isRecorded, recordedCaches, recordedNamespaces } from './recorded.js'
import { counted } from './text.js'

/*
 * The fleet knows a cache if a living instance has it, or Redis has a record of it. A mode that was chosen for it keeps it
 * known: a cache in bypass renews no record, and must not be left there for want of a name.
 */

export interface KnownCache {
  readonly name: string
  /** What an operator has chosen for the fleet. */
  readonly chosenMode: Mode | undefined
  readonly instances: readonly { readonly instance: string; readonly mode: Mode }[]
}

export interface Survey {
  readonly caches: readonly KnownCache[]
  readonly silent: number
  /** False if Redis may record more caches. */
  readonly isComplete: boolean
}

const MOST_LISTED = 50

export async function survey(tiercel: Tiercel): Promise<Survey> {
  const redis = Instance.redisOf(tiercel)
  const [{ answers, silent }, { names, isComplete }, chosen] = await Promise.all([
    ask(tiercel, { about: 'stats' }),
    recordedCaches(redis),
    redis.modes.all(),
  ])
  const living = answers.flatMap(({ caches }) => caches.map(({ name }) => name))
  const caches = [...new Set([...living, ...names, ...chosen.keys()])].sort().map((name) => ({
    name,
    chosenMode: chosen.get(name),
    instances: reportsOn(name, answers).map(({ instance, mode }) => ({ instance, mode })),
  }))
  return { caches, silent, isComplete }
}

/** Refuses a cache that the fleet does not know. */
export async function requireCache(tiercel: Tiercel, cache: string): Promise<void> {
  check('CACHE', 'the name', label, cache)
  if (await isRecorded(Instance.redisOf(tiercel), cache)) return
  const names = (await survey(tiercel)).caches.map(({ name }) => name)
  if (names.includes(cache)) return
  if (names.length === 0) throw new UsageError(await describeEmpty(tiercel))
  const refusal = `the namespace ${JSON.stringify(tiercel.namespace)} has no cache ${JSON.stringify(cache)}`
  throw new UsageError(`${refusal}${suggest(cache, names)}\nIts caches: ${list(names)}`)
}

/** Refuses a namespace that has no caches. */
export async function requireFleet(tiercel: Tiercel): Promise<void> {
  if ((await ask(tiercel, { about: 'stats' })).answers.length > 0) return
  await refuseEmpty(tiercel, await survey(tiercel))
}

/** For a command that takes any number of caches. */
export async function requireCaches(tiercel: Tiercel, caches: readonly string[]): Promise<void> {
  if (caches.length === 0) await requireFleet(tiercel)
  for (const cache of caches) await requireCache(tiercel, cache)
}

export async function refuseEmpty(tiercel: Tiercel, { caches, isComplete }: Survey): Promise<void> {
  if (caches.length === 0 && isComplete) throw new UsageError(await describeEmpty(tiercel))
}

async function describeEmpty(tiercel: Tiercel): Promise<string> {
  const others = await recordedNamespaces(Instance.redisOf(tiercel))
  const remedy =
    others.length > 0
      ? `Namespaces in this Redis: ${list(others)}`
      : "Check --namespace, --key-prefix and the URL's database against the application's."
  return `the namespace ${JSON.stringify(tiercel.namespace)} has no caches${suggest(tiercel.namespace, others)}\n${remedy}`
}

function suggest(given: string, names: readonly string[]): string {
  const meant = nearest(given, names)
  return meant === undefined ? '' : `; did you mean ${JSON.stringify(meant)}?`
}

function list(names: readonly string[]): string {
  const more = names.length > MOST_LISTED ? `, and ${names.length - MOST_LISTED} more` : ''
  return (
    names
      .slice(0, MOST_LISTED)
      .map((name) => JSON.stringify(name))
      .join(', ') + more
  )
}

/** One mode, or as in `2 normal, 1 shadow` where instances differ. */
export function describeModes(instances: readonly { readonly mode: Mode }[]): string | undefined {
  const modes = [...new Set(instances.map(({ mode }) => mode))].sort()
  if (modes.length < 2) return modes[0]
  return modes.map((mode) => `${instances.filter((each) => each.mode === mode).length} ${mode}`).join(', ')
}

/** A line about those that heard a question and did not answer, if there are any. */
export function describeSilent(silent: number): string[] {
  return silent === 0 ? [] : [`${counted(silent, 'instance')} did not answer within 1 s.`]
}
