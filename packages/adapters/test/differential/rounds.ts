import { Random } from '../../../testbed/src/chaos/random.js'
import { newKey } from './edges.js'
import { CLIENTS, type Name, POOLS, READERS, type Round, type Scene, type Send, type Step } from './model.js'
import { READS } from './reads.js'
import { Writer } from './writer.js'
import { fill, MIGRATIONS, WRITES } from './writes.js'

const READ_COUNT = 45
/** A migration by another process is noticed within a few seconds. */
const NOTICE_MS = 3000
const CHECK: Step = { check: READERS }

/** The same seed and scene give the same round. */
export function makeRound(seed: number, scene: Scene, isPostgres: boolean, length: number): Round {
  const w = new Writer(new Random(seed * 7919), isPostgres, scene.tables, !isPostgres && !scene.isUnprepared)
  const from = (general, own, share: number): string =>
    w.random.pick<(w: Writer) => string>(own !== undefined && w.random.chance(share) ? own : general)(w)
  const write = () => from(WRITES, scene.writes, 0.4)
  // One that commits would end the transaction that it is meant to be in.
  const inner = (): string => [write()].find((text) => !text.includes('commit')) ?? inner()
  const migration = () => from(MIGRATIONS, scene.migrations, 0.8)
  const send = (on: Name, ...texts: string[]): Send => ({ on, send: texts.map((text) => w.finish(text)) })
  const anywhere = () => w.pick<Name>(...POOLS, ...CLIENTS)
  const sample = (on: Name): Step => ({ check: [on], sample: w.pick(0, 1, 2, 3, 4) })
  const tables = [...new Set(scene.tables)]
  const filled = tables.filter(({ isReadOnly }) => !isReadOnly)

  function transaction(on: Name = w.pick(...CLIENTS)): Step[] {
    const [begin, ...end] = w.oneOf<string[]>(
      ...Array(4).fill(() => [w.pick('begin', 'start transaction'), 'commit']),
      () => ['begin', 'rollback'],
      () => ['begin', 'rollback'],
      () => ['begin', 'commit and chain', 'rollback'],
      () => [
        `begin; ${inner()}`,
        w.pick('commit', 'rollback', `${inner()}; commit`, 'commit; begin'),
        'rollback',
      ],
      ...Array(3).fill(
        isPostgres && (() => ['begin', "prepare transaction '{db}'", "commit prepared '{db}'"]),
      ),
      !isPostgres &&
        (() => ['set autocommit = 0', w.pick('commit', 'rollback', 'do 1'), 'set autocommit = 1']),
      !isPostgres && (() => ['begin', w.pick('begin', 'drop table if exists missing'), 'rollback']),
      !isPostgres && (() => ["xa start '{db}'", "xa end '{db}'", "xa commit '{db}' one phase"]),
    )
    const part = (): Step[] =>
      w.oneOf<Step[]>(
        () => [send(on, inner())],
        () => [send(on, inner()), sample(on), CHECK],
        () => [send(on, 'savepoint s', inner(), w.pick('rollback to savepoint s', 'release savepoint s'))],
        scene.settings && (() => [send(on, from(scene.settings, undefined, 0)), sample(on)]),
      )
    const locking = isPostgres && end.length === 1 && w.random.chance(scene.migrations ? 0.4 : 0.05)
    return [
      sample(on),
      send(on, begin as string, inner()),
      ...w.times(0, 2, part).flat(),
      ...(locking ? [send(on, migration(), inner()), sample(on)] : []),
      ...end.flatMap((text) => [send(on, text), CHECK]),
    ]
  }

  /** What a transaction reads from an old snapshot must not be stored. */
  function snapshot(on: Name = w.pick(...CLIENTS)): Step[] {
    const begin = isPostgres ? 'begin isolation level repeatable read' : w.pick('begin', 'set autocommit = 0')
    const end = isPostgres ? ['commit'] : ['commit', 'set autocommit = 1']
    return [
      send(on, begin),
      sample(on),
      send(w.pick(...POOLS), write()),
      { check: [on] },
      CHECK,
      send(on, ...end),
    ]
  }

  function stream(on: Name = w.pick(...CLIENTS), table = w.random.pick(filled)): Step[] {
    const row = [...table.key.map((column) => (table.isSerial ? newKey(w) : w.raw(column))), 1].join('\t')
    const copy = `copy ${table.name} (${table.key.map(({ name }) => name)}, price) from stdin`
    const statement = w.pick(
      { sql: copy, values: [row], via: 'copy' as const },
      { ...w.finish(inner()), via: 'cursor' as const },
    )
    return [{ on, send: [statement] }, CHECK]
  }

  function setting(on = w.pick<Name>(...CLIENTS, 'b.single')): Step[] {
    const change = send(on, from(scene.settings, undefined, 0), ...w.times(0, 1, write))
    return [change, { check: [on] }, send(w.pick(...POOLS), write()), { check: [on] }, CHECK]
  }

  const action = (): Step[] =>
    w.oneOf<Step[]>(
      ...Array(24).fill(() => [send(anywhere(), write()), CHECK]),
      ...Array(scene.policy?.refreshAfterWrite ? 24 : 4).fill(transaction),

      snapshot,
      isPostgres && stream,
      isPostgres && stream,
      ...Array(scene.migrations ? 6 : 1).fill(() => [send(anywhere(), migration()), CHECK]),
      ...Array(16).fill(scene.settings && setting),
      ...Array(16).fill(
        scene.changing &&
          (() => [{ on: w.pick(...READERS), twice: w.finish(from(scene.changing, undefined, 0)) }]),
      ),
    )

  /** Deletes and cascades would soon leave nothing to read. */
  const refill = (): Step[] => [
    send(w.pick(...CLIENTS), ...filled.flatMap((table) => fill(w, table, 0.5))),
    CHECK,
  ]
  const foreign = (sql: string): Step[] => [
    send('foreign', sql),
    ...w.times(6, 6, () => send(anywhere(), write())),
    { wait: NOTICE_MS },
    CHECK,
  ]
  const race = (): Step[] => [
    {
      race: [
        ...POOLS.map((on) => send(on, write(), write())),
        ...CLIENTS.map((on) => send(on, 'begin', inner(), w.pick('commit', 'commit', 'rollback'))),
      ],
    },
    CHECK,
  ]

  const races = Math.round(length / 14)
  const own = scene.reads ?? []
  const reads = [...own, ...(own.length < 5 ? [...own, ...own, ...own] : [])]
  while (!scene.hasOwnReadsOnly && reads.length < READ_COUNT) reads.push(w.random.pick(READS))
  const policy = { expireAfterWrite: '1h', maxStaleness: '1m', doubleDelete: 0, ...scene.policy }
  return {
    setup: [...scene.setup, ...filled.flatMap((table) => fill(w, table, 0.6))],
    tables: [
      ...tables.filter(({ isUnlisted }) => !isUnlisted).map(({ name }) => name),
      ...(scene.listed ?? []),
    ],
    user: scene.user,
    // Without a local tier, every hit is judged by the tags in Redis.
    policies: { a: policy, b: w.random.chance(0.15) ? { ...policy, maxSize: 0 } : policy },
    reads: reads.map((template) => w.finish(template(w))),
    steps: [
      CHECK,
      ...(scene.foreign ? foreign(w.random.pick(scene.foreign)) : []),
      ...w.times(length, length, (index) => (index % 8 === 7 ? refill() : action())).flat(),
      ...(scene.settings ? [] : w.times(races, races, race).flat()),
    ],
  }
}
