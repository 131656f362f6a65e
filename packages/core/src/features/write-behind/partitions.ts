import { RedisUnavailableError, TiercelError, WritesLostError } from '../../api/errors.js'
import type { Argument, Connection } from '../../client/connection.js'
import { type Durability, durabilityOf, readDurability } from '../../client/durability.js'
import type { Replicas } from '../../client/replicas.js'
import type { Script } from '../../client/script.js'
import { slotOf } from '../../client/slots.js'
import { describe } from '../../client/target.js'
import type { KeyId } from '../../keys/key.js'
import { toError } from '../../runtime/reporter.js'
import type { RedisAccess } from '../../store/redis/access.js'
import { touchRoll } from '../../store/redis/roll/joins.js'
import type { Opening } from '../../store/redis/roll/roll.js'
import { PARTITION_KEYS, PARTITIONS } from './format.js'
import { Ledger } from './ledger.js'
import type { Standing } from './scripts/ledger.js'
import { existsScript } from './scripts/read.js'
import { Watch } from './watch.js'

export interface Partition {
  /** What its keys start with. */
  readonly prefix: string
  readonly keys: readonly string[]
  readonly ledger: Ledger
}

/** What a script takes beyond the keys and arguments of LEDGER. */
export interface Extras {
  readonly keys?: readonly string[]
  readonly args: readonly Argument[]
  readonly isBinary?: boolean
  /** Set if its caller will not wait for the replicas, which then need not be counted. */
  readonly ignoresReplicas?: boolean
}

export interface Ran<Rest> {
  readonly rest: Rest
  readonly connection: Connection
  readonly opening: Opening
  /** Counts what the script has shown as promised to a caller, so that its loss would be one. */
  confirm(): void
}

/** These writes have nowhere else to go, so they wait out a roll call, or the migration of their slot. */
const PATIENCE = 5000
/** A flusher on its defaults has looked this lately, if it was following the others' writes. */
const LOOKS_WITHIN = 1500

/** Where one cache's or counter's unflushed writes are in Redis. */
export class Partitions {
  readonly all: readonly Partition[]
  readonly name: string
  readonly watch: Watch
  /** A loss that no `flush()` has been told of. */
  loss: WritesLostError | undefined
  /** In real time, the latest notice of another instance's writes. Only an instance that flushes follows them at all. */
  othersWroteAt: number | undefined
  #hasWarned = false

  constructor(
    readonly redis: RedisAccess,
    private readonly kind: 'behind' | 'counter',
    name: string,
    readonly where: string,
  ) {
    this.name = `${kind}:${name}`
    this.watch = Watch.of(redis)
    this.all = Array.from({ length: PARTITIONS }, (_, index) => {
      const prefix = `${redis.keyspace.together(kind, `${name}/${index}`)}:`
      return { prefix, keys: PARTITION_KEYS.map((key) => prefix + key), ledger: new Ledger() }
    })
  }

  of(id: KeyId): Partition {
    return this.all[slotOf(String(id)) % PARTITIONS] as Partition
  }

  send<T>(partition: Partition, request: (connection: Connection) => Promise<T>): Promise<T> {
    const { router, connecting } = this.redis
    if (connecting.closed !== undefined) return connecting.closed.then(() => this.send(partition, request))
    return router.send(partition.prefix, request, PATIENCE)
  }

  /** Runs a script that begins with LEDGER. `extras` is called just before it is sent. */
  run<Rest extends unknown[]>(
    partition: Partition,
    script: Script,
    extras: Extras | ((connection: Connection, durability: Durability) => Extras),
  ): Promise<Ran<Rest>> {
    const { rolls } = this.redis
    const { ledger } = partition
    return this.send(partition, async (connection) => {
      const durability = durabilityOf(connection) ?? (await readDurability(connection))
      const opening = rolls.openingOn(connection) ?? (await rolls.openWithin(connection, PATIENCE))
      const {
        keys = [],
        args,
        isBinary,
        ignoresReplicas,
      } = typeof extras === 'function' ? extras(connection, durability) : extras
      const common = [
        this.kind === 'counter' ? 1 : 0,
        opening.id,
        durability.snapshotAt,
        ...ledger.arguments,
        this.#isUpToDate(ledger) ? 1 : 0,
      ]
      const { confirmed } = ledger
      connection.gather()
      const running = connection.run<[Standing, ...Rest]>(
        script,
        [...partition.keys, ...keys],
        [...common, ...args],
        isBinary ? null : 'utf8',
      )
      const follows = this.othersWroteAt !== undefined
      const replicas = this.#replicasOf(connection)
      const counting = follows && !ignoresReplicas ? replicas?.count(connection) : undefined
      await Promise.all([running, counting])
      const [standing, ...rest] = await running
      this.#report(standing, ledger.observe(opening.id, confirmed, standing))
      const confirm = (): void => (follows ? ledger.confirm(standing) : undefined)
      if (!replicas?.areExpected) confirm()
      return { rest, connection, opening, confirm }
    })
  }

  /** Resolves once the server's replicas have what a script has done. */
  async replicated({ connection, opening, confirm }: Ran<unknown>): Promise<void> {
    const replicas = this.#replicasOf(connection)
    try {
      if (replicas === undefined && connection.isClosed) throw new Error('the connection was closed')
      await replicas?.reach(connection, (own) => touchRoll(this.redis.router, own, opening.roll.key))
      confirm()
    } catch (cause) {
      const message = `${this.where}: no replica has confirmed the write, so it may or may not stand: ${toError(cause).message}`
      throw new RedisUnavailableError(message, { cause })
    }
  }

  /** Refuses a server that may evict unflushed writes. */
  checkEviction({ unsafePolicy, isPolicyHidden }: Durability): void {
    const remedy = 'maxmemory-policy to noeviction or a volatile-* policy'
    if (unsafePolicy !== undefined)
      throw new TiercelError(
        `${this.where}: under ${unsafePolicy}, Redis may evict unflushed writes; set ${remedy}`,
      )
    if (!isPolicyHidden || this.#hasWarned) return
    this.#hasWarned = true
    this.redis.reporter.logger.warn(
      {},
      `${this.where}: Redis does not say what it may evict; be sure to set ${remedy}`,
    )
  }

  /** The partitions that hold anything, or may have lost it. Rejects if Redis is away. */
  async inUse(): Promise<Partition[]> {
    const { router, connecting } = this.redis
    const used = new Set(this.all.filter(({ ledger }) => ledger.isUnflushed))
    const keysOf = ({ prefix }: Partition): string[] => [`${prefix}pending`, `${prefix}results`]
    let failure: { readonly cause: unknown } | undefined
    await connecting.closed
    await router.scatter(
      this.all.filter((partition) => !used.has(partition)),
      ({ prefix }) => prefix,
      async (connection, group) => {
        if (group.length > 0 && (await connection.run(existsScript, group.flatMap(keysOf), [])) !== 0)
          for (const partition of group) used.add(partition)
      },
      (_group, cause) => {
        failure = { cause }
      },
    )
    if (failure !== undefined) throw failure.cause
    return [...used]
  }

  #isUpToDate({ seenAt }: Ledger): boolean {
    return this.othersWroteAt !== undefined && seenAt > this.othersWroteAt - LOOKS_WITHIN
  }

  #replicasOf(connection: Connection): Replicas | undefined {
    return this.redis.router.primaries.find((each) => describe(each.options) === connection.address)?.replicas
  }

  #report([, , , , doubtful, unsure]: Standing, isLost: boolean): void {
    if (isLost) this.#lost('Redis has lost writes that may not have reached the source')
    if (doubtful > 0)
      this.#lost(
        'Redis has gone back in time, so pending writes that may be older than the source were not flushed',
      )
    if (unsure > 0)
      this.redis.reporter.error(
        `${this.where}: one flush may have been counted twice`,
        new Error(
          'it was cut short, and the source was changed before anyone could tell whether it had landed',
        ),
      )
  }

  #lost(what: string): void {
    this.loss = new WritesLostError(`${this.where}: ${what}`)
    this.redis.reporter.logger.error({}, this.loss.message)
    this.redis.reporter.emit('error', this.loss)
  }
}
