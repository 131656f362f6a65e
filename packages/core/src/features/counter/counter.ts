import type { Counter, CounterOptions } from '../../api/counter.js'
import type { ResolvedPolicy } from '../../api/policy.js'
import { Caller } from '../../dependencies/caller.js'
import { type Address, Addressing } from '../../keys/address.js'
import { listKeys } from '../../keys/list.js'
import {
  callback,
  check,
  checkOptions,
  finiteDuration,
  label,
  numberRule,
  type Rule,
  rule,
  type Schema,
  show,
} from '../../runtime/options.js'
import { withTimeout } from '../../runtime/timers.js'
import { loadTimedOut } from '../../source/loader-call.js'
import type { RedisAccess } from '../../store/redis/access.js'
import { FLUSH_DEFAULTS, FLUSH_RULES } from '../write-behind/options.js'
import { memoryCounter } from './memory.js'
import { redisCounter } from './redis.js'

const whole = numberRule('a whole number', Number.isSafeInteger)
const loaded: Rule<number> = {
  expected: 'a whole number, or undefined for no row',
  read: (value) =>
    whole.read(typeof value === 'bigint' || /^-?\d+$/.test(String(value)) ? Number(value) : (value ?? 0)),
}
const changeId: Rule<string> = {
  expected: `a number or ${label.expected}`,
  read: (value) => label.read(typeof value === 'number' || typeof value === 'bigint' ? String(value) : value),
}
const SCHEMA: Schema<CounterOptions<unknown>> = {
  loader: callback(),
  writer: callback(),
  min: whole,
  scope: rule('a function, or false', (scope) => scope === false || typeof scope === 'function'),
  expireAfterWrite: finiteDuration,
  rememberIdsFor: finiteDuration,
  loadTimeout: finiteDuration,
  ...FLUSH_RULES,
}
const COUNTER_DEFAULTS = {
  ...FLUSH_DEFAULTS,
  waitForReplicas: false,
  expireAfterWrite: 300_000,
  rememberIdsFor: 3_600_000,
  loadTimeout: 30_000,
}
/** A counter with a floor must soon see a restock. One without can always be changed, which brings it up to date. */
const WITH_FLOOR = { expireAfterWrite: 1000, waitForReplicas: true }
const READS_AT_ONCE = 256

export interface OpenCounter {
  readonly counter: Counter<unknown>
  close(): Promise<void>
}

export function openCounter(
  name: string,
  options: unknown,
  defaultScope: ResolvedPolicy['scope'],
  redis: RedisAccess | undefined,
  closing: AbortSignal,
): OpenCounter {
  const where = `counter ${show(name)}`
  const given = checkOptions(where, SCHEMA, options, ['loader', 'writer'])
  const {
    loader,
    scope = defaultScope,
    ...rest
  } = { ...COUNTER_DEFAULTS, ...(given.min !== undefined && WITH_FLOOR), ...given }
  if (scope && loader.length < 2) {
    throw new TypeError(
      `${where} has a scope, and flushes call its loader outside any request; write it as (key, { scope }) => …, or pass scope: false if all tenants share the counter`,
    )
  }
  const addressing = new Addressing(where, scope ? { scope } : {})
  const read = async (address: Address): Promise<number> =>
    check(
      where,
      'the result of loader',
      loaded,
      await loader(addressing.intact(address), { scope: address.scope }),
    )
  const load = (address: Address): Promise<number> =>
    withTimeout(read(address), rest.loadTimeout, () => loadTimedOut(where, rest.loadTimeout), { unref: true })
  const parts = { ...rest, name, where, load }
  const storage = redis === undefined ? memoryCounter(parts) : redisCounter(redis, addressing, parts)

  const counter: Counter<unknown> = {
    name,
    async add(key, delta, given) {
      closing.throwIfAborted()
      const { id } = checkOptions(where, { id: changeId }, given)
      Caller.current()?.dependencies?.readUnfollowed()
      return storage.add(addressing.of(key), check(where, 'delta', whole, delta), id)
    },
    get: async (key) => (await counter.add(key, 0)).value,
    async getMany(keys) {
      const list = listKeys(where, keys)
      const values: number[] = []
      while (values.length < list.length) {
        values.push(
          ...(await Promise.all(list.slice(values.length, values.length + READS_AT_ONCE).map(counter.get))),
        )
      }
      return values
    },
    flush: storage.flush,
    setAside: storage.setAside,
    stats: storage.stats,
  }
  return { counter, close: storage.close }
}
