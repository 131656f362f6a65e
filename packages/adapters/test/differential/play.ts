import { randomUUID } from 'node:crypto'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { createTiercel } from 'tiercel'
import type { Connection, Database } from './databases.js'
import { type Name, READERS, type Round, type Send, type Statement, type Step } from './model.js'

/** Where rounds are played, one at a time. */
export interface Stage {
  readonly database: Database
  readonly redis: string
  readonly withCache: (module, tiercel, options) => { explain(): { hits: number }[] }
  /** Tells its two databases from those of other stages on the server. */
  readonly name: string
  /** How many times the four readers read after each write; `0.25` is one of them once. Default: 1. */
  readonly passes?: number
}

export interface Difference {
  /** The index of the step that showed it. */
  readonly at: number
  readonly on: Name
  readonly statement: Statement
  readonly cached: string
  readonly bare: string
}

export interface Tally {
  hits: number
  reads: number
  /** Writes, migrations and statements of transactions and sessions. */
  sent: number
}

const POOL_SIZES: Partial<Record<Name, number>> = { 'a.pool': 2, 'b.pool': 2, 'b.single': 1 }
/** Shortening a round can leave a lock held, and a hit rightly does not wait for it. */
const LOCK_TIMEOUT = /^error (55P03|1205)$/

/** Makes a statement too long to be parsed. */
const HUGE = `/*${' '.repeat(2 ** 20)}*/`

const toText = (value: unknown): string =>
  JSON.stringify(value, (_, each) => (typeof each === 'bigint' ? `${each}n` : each))

/** The connections to one database, which are opened when first used. */
class Side {
  readonly #connections = new Map<Name, Promise<Connection>>()

  constructor(
    private readonly database: string,
    private readonly connect: (name: Name, database: string) => Promise<Connection>,
  ) {}

  /** The result or the error, as text. */
  async ask(name: Name, statement: Statement): Promise<string> {
    if (!this.#connections.has(name)) this.#connections.set(name, this.connect(name, this.database))
    const connection = (await this.#connections.get(name)) as Connection
    try {
      const results = await connection.query({
        ...statement,
        sql: statement.sql.replaceAll('{db}', this.database).replace('{huge}', HUGE),
      })
      const texts = results.map(({ head, rows = [] }) => {
        const lines = rows.map(toText)
        return `${toText(head)} ${(statement.isOrdered ? lines : lines.sort()).join(' ')}`
      })
      return texts.join('; ').replaceAll(this.database, '{db}')
    } catch (error) {
      return `error ${error.errno ?? error.code ?? error.stack}`
    }
  }

  async askInTurn(name: Name, statements: readonly Statement[]): Promise<string[]> {
    const answers: string[] = []
    for (const statement of statements) answers.push(await this.ask(name, statement))
    return answers
  }

  /** A pool of one replaces its connection after an error, so there the order would matter. */
  askAtOnce(name: Name, statements: readonly Statement[]): Promise<string[]> {
    if (name === 'b.single') return this.askInTurn(name, statements)
    return Promise.all(statements.map((statement) => this.ask(name, statement)))
  }

  async end(): Promise<void> {
    await Promise.allSettled(Array.from(this.#connections.values(), async (each) => (await each).end()))
  }
}

/** Plays a round through the cache, and through the bare driver on a twin database, up to their first difference. */
export async function play(stage: Stage, round: Round, tally: Tally): Promise<Difference | undefined> {
  const { database, redis, withCache } = stage
  const namespace = randomUUID()
  const instance = (name: 'a' | 'b') => {
    const tiercel = createTiercel({ redis, namespace, redisTimeout: '20s' })
    const tables = Object.fromEntries(round.tables.map((table) => [table, round.policies[name]]))
    const signals = tiercel.cache('signals', { loader: () => true, doubleDelete: 0, maxStaleness: '1m' })
    return { tiercel, signals, driver: withCache(database.module, tiercel, { tables }) }
  }
  const [a, b] = [instance('a'), instance('b')]
  const side = (suffix: string, moduleOf: (name: Name) => object) =>
    new Side(`${stage.name}_${suffix}`, (name, each) =>
      database.connect(moduleOf(name), {
        database: each,
        size: POOL_SIZES[name],
        user: name === 'foreign' ? undefined : round.user,
      }),
    )
  const cached = side('main', (name) =>
    name === 'foreign' ? database.module : (name.startsWith('a') ? a : b).driver,
  )
  const twin = side('twin', () => database.module)
  let hasRaced = false

  /** Broadcasts arrive in order, so whoever has heard this one has heard the invalidations before it. */
  async function hear(from: typeof a, to: typeof a): Promise<void> {
    const key = randomUUID()
    await to.signals.get(key)
    await from.signals.invalidate(key)
    while (to.signals.peek(key)) await nextTurn()
  }
  const barrier = () => Promise.all([hear(a, b), hear(b, a)])

  function compare(on: Name, statements: readonly Statement[], answers: string[], expected: string[]) {
    const index = answers.findIndex(
      (answer, each) => answer !== expected[each] && !LOCK_TIMEOUT.test(expected[each]),
    )
    return index < 0
      ? undefined
      : { on, statement: statements[index], cached: answers[index], bare: expected[index] }
  }

  async function send({ on, send: statements }: Send) {
    const [answers, expected] = await Promise.all([
      cached.askAtOnce(on, statements),
      twin.askInTurn(on, statements),
    ])
    tally.sent += statements.length
    await barrier()
    return compare(on, statements, answers, expected)
  }

  async function check(names: readonly Name[], sample: number | undefined, at: number) {
    const reads = round.reads.filter(
      (_, index) => sample === undefined || round.reads.length === 1 || index % 5 === sample,
    )
    // The order of a race is its own, so after one the twin holds other rows.
    const expected = await (hasRaced
      ? cached.askInTurn('foreign', reads)
      : twin.askInTurn(names.length > 1 ? 'a.reader' : names[0], reads))
    for (let index = 0; index < names.length * (stage.passes ?? 1); index++) {
      const on = names[(index + at) % names.length]
      const difference = compare(on, reads, await cached.askAtOnce(on, reads), expected)
      tally.reads += reads.length
      if (difference !== undefined) return difference
    }
  }

  async function race(writers: readonly Send[]): Promise<undefined> {
    hasRaced = true
    let isOver = false
    const before = countHits()
    const readers = READERS.map(async (on) => {
      while (!isOver) await cached.askAtOnce(on, round.reads).then(() => nextTurn())
    })
    await Promise.all(writers.map(({ on, send }) => cached.askInTurn(on, send)))
    isOver = true
    await Promise.all(readers)
    await barrier()
    tally.sent += writers.flatMap(({ send }) => send).length
    // These answers were compared with nothing.
    tally.hits -= countHits() - before
  }

  async function take(step: Step, at: number) {
    if ('send' in step) return send(step)
    if ('check' in step) return check(step.check, step.sample, at)
    if ('race' in step) return race(step.race)
    if ('wait' in step)
      return sleep(step.wait)
        .then(barrier)
        .then(() => undefined)
    const [first, second] = await cached.askInTurn(step.on, [step.twice, step.twice])
    return first === second
      ? { on: step.on, statement: step.twice, cached: second, bare: 'a new answer each time' }
      : undefined
  }

  const countHits = () =>
    [a, b].flatMap(({ driver }) => driver.explain()).reduce((sum, { hits }) => sum + hits, 0)

  try {
    await Promise.all([a.tiercel.ready(), b.tiercel.ready()])
    for (const suffix of ['main', 'twin']) await database.empty(`${stage.name}_${suffix}`)
    const setup = round.setup.map((sql) => ({ sql }))
    const [answers] = await Promise.all([cached, twin].map((each) => each.askInTurn('foreign', setup)))
    // A random row may break a constraint.
    const failed = setup.findIndex(
      ({ sql }, index) => !sql.startsWith('insert') && answers[index].startsWith('error'),
    )
    if (failed >= 0) throw new Error(`${answers[failed]} in ${round.setup[failed]}`)
    for (const [at, step] of round.steps.entries()) {
      const difference = await take(step, at)
      if (difference !== undefined) return { at, ...difference }
    }
  } finally {
    tally.hits += countHits()
    await Promise.all([cached.end(), twin.end()])
    await Promise.all([a.tiercel.close(), b.tiercel.close()])
  }
}
