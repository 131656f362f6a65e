import { AsyncLocalStorage } from 'node:async_hooks'
import fc from 'fast-check'
import { StaleVersionError } from 'tiercel'
import { gate } from './source.js'

export const KEYS = [0, 1, 2]
export const TENANTS = ['a', 'b']
export const tenant = new AsyncLocalStorage()
/** Whatever has less than this left to live has had its life cut short. */
export const HOLD_OFF_MS = 600_000

class SourceError extends Error {}

/** Few keys, versions and tags, so that steps meet. */
const key = fc.oneof({ weight: 2, arbitrary: fc.constant(0) }, fc.constantFrom(...KEYS))
const keys = fc.subarray(KEYS, { minLength: 1 })
const version = fc.integer({ min: 1, max: 4 })
const maybe = (arbitrary, freq = 2) => fc.option(arbitrary, { nil: undefined, freq })
/** The version of a row that is written; `undefined` deletes it. */
const row = maybe(version, 6)
const tag = fc.constantFrom('odd', 'even', 'given')
const tags = fc.oneof({ weight: 4, arbitrary: fc.constant(undefined) }, fc.constant(['given']))
const rarely = fc.nat(4).map((n) => n === 4)

/** Each kind of step: how often it comes, and its arguments. */
const STEPS = {
  get: [4, { key, tags }],
  getAtLeast: [2, { key, version }],
  getEntry: [6, { key }],
  getIfPresent: [2, { key }],
  getMany: [2, { keys }],
  refresh: [2, { key }],
  changeSource: [3, { key, row }],
  set: [3, { key, row, tags }],
  put: [2, { key, row }],
  update: [2, { key, row }],
  invalidate: [2, { key }],
  invalidateVersion: [3, { key, version }],
  invalidateMany: [1, { keys }],
  invalidateTag: [3, { tag, everyTenant: rarely }],
  clear: [1, {}],
  bypass: [1, {}],
  holdLoad: [4, { key, tags }],
  holdRefresh: [1, { key }],
  holdUpdate: [1, { key, row }],
  holdPut: [2, { key, row }],
  holdTransaction: [1, { key, row, tag }],
  reserve: [2, { key, row, tags }],
  /** Ends one of the steps that are being held. */
  letGo: [12, { which: fc.nat(2), fails: rarely }],
  admit: [1, { key }],
  turnAway: [2, { key }],
  rebuild: [1, {}],
}

/** Sequences of every kind of step but those in `without`. */
export function sequences(without) {
  const kinds = Object.entries(STEPS)
    .filter(([kind]) => !without.includes(kind))
    .map(([kind, [weight, fields]]) => ({
      weight,
      arbitrary: fc.record({ kind: fc.constant(kind), ...fields, other: rarely }, { noNullPrototype: true }),
    }))
  return fc.array(fc.oneof(...kinds), { maxLength: 60, size: 'max' })
}

/** Runs the steps on a new cache, and gives all that its caller and its loader saw, in order. */
export async function play(tiercel, makePolicy, steps) {
  const seen = []
  const rows = new Map()
  const held = []
  let loads = {}
  let nextHold = null
  let serial = 0
  let tagInvalidations = 0
  let isBypassed = false

  const place = (key, scope = tenant.getStore()) => (policy.scope ? `${scope} ${key}` : `${key}`)
  const make = (version) => version && { version, serial: ++serial }
  const write = (key, value) => void rows.set(place(key), value)
  /** Where a loader or a writer stops, if its step is one that holds. */
  const pass = () => {
    const hold = nextHold
    nextHold = null
    hold?.reached.open()
    return hold?.released.opened
  }
  const loader = async (key, { scope, recentlyWritten }) => {
    loads[place(key, scope)] = [...(loads[place(key, scope)] ?? []), { recentlyWritten }]
    const value = rows.get(place(key, scope))
    await pass()
    return value
  }
  const policy = {
    writer: ([{ key, value }]) => write(key, value) ?? pass(),
    ...makePolicy({ loader, keys: () => KEYS.filter((key) => rows.get(place(key))) }),
  }
  const cache = tiercel.cache('rows', policy)
  const inEachTenant = async (work) => {
    for (const name of policy.scope ? TENANTS : [TENANTS[0]]) await tenant.run(name, work)
  }

  const outcome = (call) =>
    call.catch((error) => {
      if (error instanceof SourceError || error instanceof StaleVersionError) return error.constructor.name
      throw error
    })
  const entry = (found) => found && { value: found.value, isHeldOff: found.remainingMs <= HOLD_OFF_MS }

  /** A refresh takes over the tags of an entry that only Redis may still have, so it is given them all. */
  const refresh = (key) => cache.refresh(key, { tags: ['given'] })
  async function isCached(key) {
    const { misses } = cache.stats()
    await cache.getIfPresent(key)
    return cache.stats().misses === misses
  }

  /** Starts a call, and leaves it open if it reaches its loader or its write. */
  async function hold(call, lease) {
    const hold = { reached: gate(), released: gate() }
    nextHold = hold
    const result = outcome(call())
    const isHeld = await Promise.race([hold.reached.opened.then(() => true), result.then(() => false)])
    nextHold = null
    if (!isHeld) return result
    const end = (fails) => {
      if (fails) hold.released.fail(new SourceError())
      else hold.released.open()
      return result
    }
    held.push({ lease, end, joined: [] })
    return 'held'
  }

  /** The held step that may have the key's lease. Redis would have another load wait for it, and memory would not. */
  const holder = (key) => held.find(({ lease }) => lease?.place === place(key))
  const leaseOn = (key, isJoinable) => ({ place: place(key), isJoinable })
  const endLeases = (keys) => {
    for (const key of keys) if (holder(key)) holder(key).lease = undefined
  }
  const unleased = (run) => (step) => (holder(step.key) ? 'left out' : run(step))
  const writing = (run) => (step) => endLeases(step.keys ?? [step.key]) ?? run(step)

  const actions = {
    get({ key, tags }) {
      const running = holder(key)
      if (running === undefined) return cache.get(key, tags && { tags })
      if (!running.lease.isJoinable) return 'left out'
      running.joined.push(outcome(cache.get(key)))
      return 'joined'
    },
    getAtLeast: unleased(({ key, version }) => outcome(cache.get(key, { minVersion: version }))),
    getEntry: unleased(async ({ key }) => entry(await cache.getEntry(key))),
    getIfPresent: ({ key }) => cache.getIfPresent(key),
    getMany: ({ keys }) => cache.getMany(keys.filter((key) => !holder(key))),
    refresh: writing(({ key }) => refresh(key)),
    changeSource: ({ key, row }) => write(key, make(row)),
    set({ key, row, tags }) {
      // One that is too old keeps a running load out of the local tier, and leaves it its lease.
      if (policy.version && holder(key)) return 'left out'
      endLeases([key])
      return cache.set(key, make(row), { tags })
    },
    put: writing(({ key, row }) => cache.put(key, make(row))),
    update: writing(({ key, row }) => cache.update(key, () => write(key, make(row)))),
    invalidate: writing(({ key }) => cache.invalidate(key)),
    invalidateVersion: writing(({ key, version }) => cache.invalidate(key, { version })),
    invalidateMany: writing(({ keys }) => cache.invalidateMany(keys)),
    invalidateTag({ tag, everyTenant }) {
      noteTag()
      return tenant.run(everyTenant ? undefined : tenant.getStore(), () => tiercel.invalidateTag(tag))
    },
    async clear() {
      for (const step of held) step.lease = undefined
      const delivery = await cache.clear()
      if (policy.filter) await rebuildAfterClear()
      return delivery
    },
    async bypass() {
      isBypassed = !isBypassed
      cache.setMode(isBypassed ? 'bypass' : 'normal')
      // Bypass empties the local tier, and without Redis there is no other.
      if (!isBypassed) await inEachTenant(() => actions.invalidateMany({ keys: KEYS }))
      stopJoining()
    },
    holdLoad: unleased(({ key, tags }) =>
      hold(() => cache.get(key, tags && { tags }), leaseOn(key, !isBypassed && !isBeingWritten(key))),
    ),
    // One that was overtaken ends by invalidating its key.
    holdRefresh: writing(({ key }) => hold(() => refresh(key).finally(stopJoining), leaseOn(key, false))),
    holdUpdate: writing(({ key, row }) =>
      holdWrite(key, () => cache.update(key, () => write(key, make(row)) ?? pass())),
    ),
    holdPut: writing(({ key, row }) => holdWrite(key, () => cache.put(key, make(row)))),
    holdTransaction: writing(({ key, row, tag }) =>
      holdWrite(key, () =>
        tiercel.invalidateAfter(async (changed) => {
          await changed(cache, key)
          await changed.tag(tag).finally(noteTag)
          write(key, make(row))
          await pass().finally(noteTag)
        }),
      ),
    ),
    reserve: unleased(async ({ key, row, tags }) => {
      // A `fill` that says false, as below, leaves the local entry in front of the one in Redis.
      if (policy.tags && (await isCached(key))) return 'left out'
      const { isLeased, fill, release } = await cache.reserve(key, { tags })
      const scope = tenant.getStore()
      const before = tagInvalidations
      const end = async (fails) => {
        if (fails) return release()
        const isStored = await tenant.run(scope, () => fill(make(row)))
        // After any tag's invalidation `fill` may say false. Later reads show whether the value is there.
        return tagInvalidations === before ? isStored : 'either'
      }
      held.push({ lease: leaseOn(key, false), end, joined: [] })
      return isLeased
    }),
    async letGo({ which, fails }) {
      const [step] = held.splice(which % held.length, 1)
      return step && Promise.all([step.end(fails), ...step.joined])
    },
    admit: ({ key }) => cache.filter.add(key),
    turnAway: ({ key }) => cache.filter.remove(key),
    rebuild: () => cache.filter.rebuild(),
  }
  /** The build that would follow by itself comes at no certain step. */
  async function rebuildAfterClear() {
    // A cleared entry that is still in Redis takes its key past the filter.
    await cache.invalidateMany(KEYS)
    await cache.filter.rebuild()
  }
  function noteTag() {
    tagInvalidations++
    stopJoining()
  }
  function stopJoining() {
    for (const { lease } of held) if (lease) lease.isJoinable = false
  }
  const isBeingWritten = (key) => held.some(({ writes }) => writes === place(key))
  async function holdWrite(key, call) {
    const result = await hold(call)
    held.at(-1).writes = place(key)
    return result
  }

  await inEachTenant(() => KEYS.slice(0, 2).map((key) => write(key, make(2))))
  if (policy.filter) await cache.filter.rebuild()
  const run = async (step) => {
    loads = {}
    const result = await tenant.run(TENANTS[Number(step.other)], () => actions[step.kind](step))
    seen.push({ step, result, loads })
  }
  for (const step of steps) await run(step)
  while (held.length > 0) await run({ kind: 'letGo', which: 0, fails: false, other: false })
  for (const other of [false, true]) for (const key of KEYS) await run({ kind: 'getEntry', key, other })
  return seen
}
