import type { Call } from '../mysql/connection.js'
import { NO_BACKSLASH_ESCAPES } from '../mysql/link.js'
import { pack } from '../mysql/result.js'
import { type Snapshot, snapshot } from '../mysql/values.js'
import type { Command, DriverConnection, Method, Param, Reject, Resolve } from './internals.js'
import type { MariadbWire } from './wire.js'

export type Kind = 'query' | 'prepareExecute' | 'batch'

/** Gives a caller its result. The driver's parsers report theirs through callbacks. */
export type Answer = (resolve: Resolve, reject: Reject) => void

/** The options that change how values become a statement. */
const FORMATTING = ['namedPlaceholders', 'arrayParenthesis', 'permitSetMultiParamEntries']

/** A call of one of the driver's methods, or with `prepared`, of a statement that the caller has prepared. */
export interface Arguments {
  readonly kind: Kind
  readonly param: Param
  readonly prepared: object | undefined
  /** Of its values. Without it, the result is not cached. */
  readonly copy: Snapshot | undefined
}

/** The caller may change its values while the call waits for its turn. */
export function copyArguments(kind: Kind, given: Param, prepared?: object): Arguments {
  const copy = kind === 'batch' ? undefined : snapshot(given.values)
  const param: Param = copy === undefined ? given : Object.create(given, { values: { value: copy.values } })
  return { kind, param, prepared, copy }
}

export function callOf(wire: MariadbWire, { kind, param, prepared, copy }: Arguments): Call<Answer> {
  const { base, driver } = wire
  const execute = (statement: object | null): Method =>
    function (this: DriverConnection, param, resolve, reject) {
      base.executePromise.call(this, param, statement, resolve, reject)
    }
  const method = prepared === undefined ? base[kind] : execute(prepared)
  const isPrepared = kind !== 'query'
  return {
    isPrepared,
    // The server enforces this driver's timeouts.
    hasTimeout: false,
    sql: () => (isPrepared ? textOf(param) : queryText(wire, param)),
    raw() {
      if (copy === undefined) return undefined
      const flags = FORMATTING.map((name) => [
        Reflect.get(driver.opts, name),
        Reflect.get(param.opts ?? {}, name),
      ])
      return {
        get key() {
          return `${wire.format} ${isPrepared} ${flags} ${copy.key()}`
        },
        fetch: async () => pack(await wire.record(method, param)),
        replay: (result) => (resolve, reject) =>
          wire.replay(wire.make(isPrepared ? execute(null) : base.query, param, resolve, reject), result),
      }
    },
    async send() {
      const result = await wire.call(method, param)
      return (resolve) => resolve(result)
    },
  }
}

/** A command that the driver has made by itself, as for a stream or a line of a file. */
export function callOfCommand(wire: MariadbWire, command: Command): Call<unknown> {
  const param = command.cmdParam ?? {}
  return {
    isPrepared: command.binary === true,
    hasTimeout: false,
    sql: () => (command.binary ? textOf(param) : queryText(wire, param)),
    raw: () => undefined,
    send: () =>
      wire.untilClosed((resolve, reject) => {
        Object.assign(command, { resolve, reject })
        wire.send(command, true)
      }),
  }
}

function textOf({ sql }: Param): string | undefined {
  return typeof sql === 'string' ? sql : undefined
}

/** The driver puts the values into the text. */
function queryText(wire: MariadbWire, param: Param): string | undefined {
  const text = textOf(param)
  if (!text || param.values === undefined) return text
  // It makes a literal of every value, and the server can take one for code only where the two differ on what is quoted.
  if (!(wire.flags & NO_BACKSLASH_ESCAPES) && !/[\\#]|--|\/[*/]/.test(text)) return text
  const hasStream = Object.values(Object(param.values))
    .concat(param.values)
    .some((value) => Object(value).pipe)
  try {
    return hasStream ? undefined : wire.render(param)?.toString()
  } catch {
    return undefined
  }
}
