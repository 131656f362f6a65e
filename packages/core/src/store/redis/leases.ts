import { ClosedError } from '../../api/errors.js'
import { Batcher } from '../../client/batcher.js'
import { type Connection, RedisReplyError } from '../../client/connection.js'
import { MOST_PIECE } from '../../client/pacer.js'
import type { KeyId } from '../../keys/key.js'
import { realClock } from '../../runtime/clock.js'
import { Lease } from '../lease.js'
import { type EntryContents, UNGUARDED, writeEntries } from '../record.js'
import { type ClaimResult, type FillResult, type LeaseWait, type ReadResult, Seen } from '../store.js'
import { newClaimToken, newToken } from '../token.js'
import type { RedisAccess } from './access.js'
import type { CacheSync } from './cache-sync.js'
import { checkOpening, checkSerial } from './fetcher.js'
import { recordKey } from './keyspace.js'
import type { Reads } from './reads.js'
import { Claimed, claimScript } from './scripts/claim.js'
import { Filled, fillScript } from './scripts/fill.js'
import type { Withheld } from './scripts/large.js'
import { Uploaded, uploadScript } from './scripts/upload.js'
import { TagFence } from './tag-fence.js'

interface PendingClaim {
  readonly id: KeyId
  readonly seen: string
  resolve(claim: ClaimResult): void
}

interface PendingFill {
  readonly lease: Lease
  readonly contents: EntryContents
  readonly sent: (() => void) | undefined
  resolve(fill: FillResult): void
}

type ClaimReply = 0 | [outcome: number, detail?: Buffer | Withheld | number, recent?: number, size?: number]

type ClaimsReply = [now: number, serial: Buffer | null, ...ClaimReply[]]

const FILLS: Record<string, FillResult> = {
  [Filled.stored]: 'stored',
  [Filled.leaseGone]: 'leaseGone',
  [Filled.tooOld]: 'tooOld',
}

function weigh({ contents }: PendingFill): number {
  return contents.payload.length
}

/** Claims and fills the records under one prefix. */
export class Leases {
  readonly #claims = new Batcher<PendingClaim>({ send: (claims) => this.#sendClaims(claims) })
  readonly #fills = new Batcher<PendingFill>({
    send: (fills) =>
      this.redis.router.uploads.run(
        fills.reduce((bytes, fill) => bytes + weigh(fill), 0),
        () => this.#sendFills(fills),
      ),
    weigh,
    mostBytes: () => this.redis.router.uploads.piece,
  })
  /** Each travels alone, and only a few at a time, so that none waits long between its pieces. */
  readonly #uploads = new Batcher<PendingFill>({
    send: (fills) => Promise.all(fills.map((fill) => this.#upload(fill))),
    weigh: () => Number.POSITIVE_INFINITY,
  })
  /** Leases on large records. A fill reads the whole record that it replaces, and an upload does not. */
  readonly #overLarge = new WeakSet<Lease>()
  readonly #fence: TagFence

  constructor(
    private readonly redis: RedisAccess,
    private readonly sync: CacheSync,
    private readonly reads: Reads,
    private readonly prefix: string,
  ) {
    this.#fence = new TagFence(redis.stamps, sync)
  }

  claim(id: KeyId, seen: string): Promise<ClaimResult> {
    return new Promise((resolve) => this.#claims.add({ id, seen, resolve }))
  }

  async awaitLease({ id, holder, claimedAt, waits, mostMs }: LeaseWait): Promise<ReadResult | undefined> {
    const { router, rolls, stamps } = this.redis
    const key = recordKey(this.prefix, id)
    const { gaps } = stamps
    const entry = await this.redis.waits.until(key, holder, waits, mostMs)
    const connection = entry && router.ownerOf(key)?.connection
    const opening = connection && rolls.openingOn(connection)
    const now = router.environment.clock.now()
    // A strong read must see what the bus has yet to bring.
    const isJudgeable =
      gaps === stamps.gaps && this.sync.options.settings.strong === 0 && this.sync.serves(now, claimedAt)
    if (!entry || !connection || !opening || !isJudgeable) return undefined
    return this.reads.judgeRecord(Buffer.concat([UNGUARDED, entry]), connection, opening.name, claimedAt, now)
  }

  fill(lease: Lease, contents: EntryContents, sent?: () => void): Promise<FillResult> {
    if (lease.isFilled) {
      this.#fence.remember(contents)
      return Promise.resolve('stored')
    }
    const { router, renewals } = this.redis
    const isLarge = contents.payload.length > router.uploads.piece || this.#overLarge.has(lease)
    const batcher = isLarge ? this.#uploads : this.#fills
    const send = (refusal?: FillResult): Promise<FillResult> => {
      if (refusal === undefined)
        return new Promise((resolve) => batcher.add({ lease, contents, sent, resolve }))
      renewals.release(lease, 0)
      return Promise.resolve(refusal)
    }
    return this.#fence.check(lease, contents)?.then(send) ?? send()
  }

  async #sendClaims(claims: PendingClaim[]): Promise<void> {
    const { router, starting, activity } = this.redis
    const { clock } = router.environment
    activity.note()
    const away = (group: PendingClaim[]): void => {
      for (const claim of group) claim.resolve({ kind: 'away' })
    }
    try {
      if (starting.closed !== undefined) await starting.closed
      const now = clock.now()
      if (this.sync.isReader) this.sync.prepare(now)
      if (!this.sync.serves(now, now)) await this.sync.catchUp(now)
    } catch {
      return away(claims)
    }
    await router.scatter(claims, ({ id }) => recordKey(this.prefix, id), this.#claimGroup, away)
  }

  readonly #claimGroup = async (
    connection: Connection,
    claims: PendingClaim[],
    keys: string[],
  ): Promise<void> => {
    const { router, stamps, renewals, rolls } = this.redis
    const { clock } = router.environment
    const opening = rolls.openingOn(connection) ?? (await rolls.open(connection))
    const { serial, serialKey } = stamps.home
    const hasSerial = !router.isSharded
    const token = newClaimToken(this.redis.secret)
    const args = [token, this.sync.options.variant, hasSerial ? 1 : 0]
    if (claims.some(({ seen }) => seen !== Seen.nothing)) args.push(...claims.map(({ seen }) => seen))
    const sentAt = clock.now()
    if (renewals.isClosed) throw new ClosedError()
    const claim = { keys, token }
    renewals.claims.add(claim)
    let reply: ClaimsReply | undefined
    try {
      reply = await connection.run<ClaimsReply>(
        claimScript,
        hasSerial ? [...keys, serialKey] : keys,
        args,
        null,
      )
      connection.observeTime(reply[0], sentAt)
      if (reply[1] !== null) checkSerial(this.redis, reply[1], serial)
      if (!this.sync.serves(clock.now(), sentAt)) await this.sync.catchUp(sentAt)
      checkOpening(this.redis, connection, opening)
    } catch (error) {
      // Unless Redis refused the claim itself, leases may stand that no load will fill.
      if (reply === undefined && error instanceof RedisReplyError) renewals.refused(claim)
      else renewals.withdraw(claim)
      throw error
    }
    if (!renewals.claims.delete(claim)) throw new ClosedError()
    // The loads have not begun, so all that we know by now came before them.
    const stamp = { server: opening.name, epoch: stamps.epoch, tick: stamps.tick, gaps: stamps.gaps }
    const { heldUntil } = this.sync
    for (const [index, { id, seen, resolve }] of claims.entries()) {
      const answer = reply[index + 2] as ClaimReply
      const outcome = answer === 0 ? answer : answer[0]
      const detail = answer === 0 ? 0 : answer[1]
      // Somebody may have begun to wait for this claim.
      if (outcome >= Claimed.marked) renewals.ended(keys[index] as string)
      if (outcome === Claimed.marked) resolve({ kind: 'marked' })
      else if (outcome === Claimed.held) resolve({ kind: 'held', holder: String(detail) })
      else if (Array.isArray(detail)) {
        void this.reads
          .download(keys[index] as string, detail, opening, sentAt)
          .then((result) => resolve({ kind: 'filled', result }))
      } else if (outcome === Claimed.filled) {
        resolve({
          kind: 'filled',
          result: this.reads.judgeRecord(detail as Buffer, connection, opening.name, sentAt, clock.now()),
        })
      } else {
        if (outcome === Claimed.grantedOverJunk && seen === Seen.nothing) {
          this.reads.reportJunk(new Error('it is of another type'))
        }
        const lease = new Lease(id, keys[index] as string, token, stamp, connection.offset, sentAt)
        lease.holdOff(heldUntil)
        if ((detail as number) > reply[0]) lease.holdOff((detail as number) - lease.offset)
        if (answer !== 0 && answer[2] === 1) lease.recentlyWritten = true
        if (answer !== 0 && (answer[3] ?? 0) > MOST_PIECE) this.#overLarge.add(lease)
        renewals.leases.add(lease)
        resolve({ kind: 'granted', lease })
      }
    }
  }

  #sendFills(fills: PendingFill[]): Promise<unknown> {
    const { router, waits } = this.redis
    const { variant, versioned } = this.sync.options
    return router.scatter(
      fills,
      ({ lease }) => lease.key,
      async (connection, group, keys) => {
        const args = [writeEntries(group, variant), versioned ? 1 : 0]
        const filling = connection.run<string>(fillScript, keys, args)
        for (const fill of group) {
          fill.sent?.()
          // On one connection, a word to those who wait cannot overtake the fill.
          if (!router.isSharded) waits.ended(fill.lease.key, fill, variant)
        }
        const letters = await filling
        for (const [index, fill] of group.entries()) this.#finish(fill, FILLS[letters[index] as string])
      },
      (group) => {
        for (const fill of group) this.#finish(fill, undefined)
      },
    )
  }

  /** Sends a value piece by piece. */
  async #upload(fill: PendingFill): Promise<void> {
    const { router, keyspace } = this.redis
    const { variant, versioned } = this.sync.options
    const { key, token } = fill.lease
    // The hash tag puts it in the record's Cluster slot. The lease's token would not do as its name: a claim that
    // names a key twice may be granted twice, and the pieces of two values would then gather in one place.
    const keys = [key, `${keyspace.apart('upload', newToken())}:{${key}}`]
    const began = realClock.now()
    let outcome: string = Uploaded.more
    try {
      const entry = writeEntries([fill], variant)
      for (let start = 0; outcome === Uploaded.more; ) {
        const piece = entry.subarray(start, start + router.uploads.piece)
        const args = [token, start, piece, versioned ? 1 : 0]
        outcome = await router.uploads.run(piece.length, () =>
          router.send(key, (connection) => connection.run<string>(uploadScript, keys, args)),
        )
        start += piece.length
        this.reads.downloads.observe(began)
      }
    } catch {
      outcome = Uploaded.lost
    }
    this.#finish(fill, FILLS[outcome])
  }

  /** Without a result, the lease may still stand. */
  #finish({ lease, resolve }: PendingFill, result: FillResult | undefined): void {
    const { renewals } = this.redis
    if (result === undefined) renewals.release(lease, 0)
    else renewals.filled(lease)
    resolve(result ?? 'away')
  }
}
