import type pg from 'pg'
import { MOST_RETURNED, type RawStatement, type Statement } from '../sql/dialect.js'
import type { Send } from './link.js'
import type { Field, RawResult, Values } from './values.js'

/** The parts of the `pg` module that the cache uses. */
export type Driver = Pick<typeof pg, 'Client' | 'Pool' | 'Query' | 'DatabaseError'> & {
  readonly utils: { prepareValue(value: unknown): Values[number] }
}

export type Callback = (error: Error | null | undefined, result?: unknown) => void

/** On a statement from a pool: its values as the pool prepared them. */
const PREPARED = Symbol('tiercel.prepared')

export interface Config extends pg.QueryConfig {
  readonly [PREPARED]?: Values
  readonly rowMode?: 'array'
  readonly rows?: number
  readonly binary?: boolean
  readonly query_timeout?: number
  readonly callback?: Callback | undefined
}

type Client = pg.Client & {
  binary?: boolean
  connectionParameters?: Pick<pg.ClientConfig, 'query_timeout' | 'statement_timeout'>
}

/** The messages that a client hands to its query. */
export interface Handlers {
  handleRowDescription(message: { fields: Field[] }): void
  handleDataRow(message: { fields: RawResult['rows'][number] }): void
  handleCommandComplete(message: { text: string }): void
  _result: pg.QueryResult
  _canceledDueToError: unknown
}

const TEXT = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig
/** The driver does not export the class of its fields. */
let fieldPrototype: object = Object.prototype

/** The arguments of `query`, in any of their forms. */
export function readArguments(first: string | Config, second: unknown, third: unknown): Config {
  const given = typeof first === 'string' ? { text: first } : first
  const callback = third ?? (typeof second === 'function' ? second : given.callback)
  if (callback && typeof callback !== 'function') throw new TypeError('callback is not a function')
  // Those of a template library's statement are getters of its class.
  const { text, name, types } = given
  const values = second && typeof second !== 'function' ? second : given.values
  return { ...given, text, name, types, values, callback } as Config
}

export function timeoutOf(client: Client, config: Config): number {
  return Number(config.query_timeout || client.connectionParameters?.query_timeout || 0)
}

/** With its values as they are now, since its caller may change them before it is sent. */
export function withPreparedValues(driver: Driver, config: Config): Config {
  const values = config.values && prepare(driver, config.values)
  return values ? { ...config, values: [...values], [PREPARED]: values } : config
}

function valuesOf(driver: Driver, { values, [PREPARED]: prepared }: Config): Values | undefined {
  // An application's hook on the client may have changed them since.
  const isUnchanged =
    prepared?.length === values?.length && prepared?.every((each, i) => each === values?.[i])
  return isUnchanged ? prepared : prepare(driver, values)
}

/** A call that is not a cursor or a stream. `client` has the parsers for its result. */
export function statementOf(
  driver: Driver,
  client: Client,
  { callback: _, ...given }: Config,
  send: Send,
): Statement<Values, RawResult, pg.QueryResult> {
  const values = valuesOf(driver, given)
  const config =
    values === undefined || given.values === undefined ? given : { ...given, values: [...values] }
  const isReplayable = !(config.binary || client.binary || config.rows || Array.isArray(config.types))
  const raw = (): RawStatement<RawResult, pg.QueryResult> => ({
    get key() {
      return JSON.stringify(
        values?.map((value) => (Buffer.isBuffer(value) ? [value.toString('base64')] : value)),
      )
    },
    async fetch(returning) {
      const text = returning?.sql ?? config.text
      let count = 0
      const keeps =
        returning && ((row: readonly unknown[]) => row.length > returning.added || ++count <= MOST_RETURNED)
      // A name stands for one text on its connection.
      const name = text === config.text ? config.name : undefined
      const result = await send({ ...config, text, name, rowMode: 'array', types: TEXT } as Config, keeps)
      const { command, oid, rowCount, fields, rows } = result
      if (fields[0] !== undefined) fieldPrototype = Object.getPrototypeOf(fields[0])
      const completion = [command, oid, rowCount].filter((part) => part !== null).join(' ')
      return { completion, fields: fields.map((field) => ({ ...field })), rows }
    },
    replay: (result, hidden) => replay(driver, { ...config, types: config.types ?? client }, result, hidden),
  })
  return {
    sql: typeof config.text === 'string' ? config.text : undefined,
    values: values ?? [],
    hasTimeout: timeoutOf(client, config) > 0,
    patience: timeoutOf(client, config) || Number(client.connectionParameters?.statement_timeout),
    raw: isReplayable && values !== undefined ? raw() : undefined,
    send: () => send(config),
  }
}

/** `undefined` for values that the driver will refuse. */
export function prepare({ utils }: Driver, values: unknown): Values | undefined {
  try {
    return Array.isArray(values)
      ? Array.from(values, (value) => utils.prepareValue(value)).map((value) =>
          Buffer.isBuffer(value) ? Buffer.from(value) : value,
        )
      : values
        ? undefined
        : []
  } catch {
    return undefined
  }
}

/** Hands a result to one of the driver's queries, as its client would. */
function replay(
  { Query }: Driver,
  config: Config,
  { completion, fields, rows }: RawResult,
  hidden: number,
): pg.QueryResult {
  const query = new Query(config) as pg.Query & Handlers
  const shown = fields.length - hidden
  if (shown > 0 || hidden === 0) {
    query.handleRowDescription({
      fields: fields.slice(0, shown).map((field) => Object.assign(Object.create(fieldPrototype), field)),
    })
    for (const row of rows) query.handleDataRow({ fields: hidden === 0 ? row : row.slice(0, shown) })
  }
  if (query._canceledDueToError) throw query._canceledDueToError
  query.handleCommandComplete({ text: completion })
  return query._result
}

/** Gives the outcome to the callback if there is one, in its caller's context, and otherwise returns it. */
export function deliver<T>(outcome: Promise<T>, callback: Callback | undefined): Promise<T> | undefined {
  if (!callback) {
    return outcome.catch((error) => {
      // As with the driver, its stack then leads to the application, and not to a socket.
      if (error instanceof Error) Error.captureStackTrace(error)
      throw error
    })
  }
  // What the callback throws is an uncaught exception, as with the driver, and not a rejection.
  outcome.then(
    (result) => process.nextTick(callback, null, result),
    (error) => process.nextTick(callback, error),
  )
  return undefined
}
