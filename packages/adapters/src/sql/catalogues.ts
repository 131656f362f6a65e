import { AsyncResource } from 'node:async_hooks'
import type { Tiercel } from 'tiercel'
import { EVERYTHING, type Link, type Session } from './dialect.js'
import { unlessSlow } from './patience.js'

/** Invalidated by a statement that may change a catalogue, so that the whole fleet looks again at once. */
export const CATALOGUE = 'sql:catalogue'
/** One instance of the fleet asks for a catalogue's version this often, while its database is in use. */
const VERSION_MS = 2000
/** Another connection may be dead, so its look is waited for no longer than this, and its load of the catalogue. */
const [LOOK_PATIENCE, LOAD_PATIENCE] = [500, 2000]
const TAGS = Object.freeze([CATALOGUE])
const MOST_DATABASES = 1000

export interface Catalogue<C> {
  readonly version: string
  readonly contents: C
}

interface Known<C> {
  catalogue: Catalogue<C> | undefined
  loading: { readonly version: string; readonly catalogue: Promise<Catalogue<C>> } | undefined
  /** Stands from a write until the version that it was planned under has been confirmed. */
  recheck: NodeJS.Timeout | undefined
  hasWritten: boolean
  /** Until when a look of our own counts, where the fleet's could not be had. */
  lookedUntil: number
}

const root = new AsyncResource('tiercel')

/** The catalogue of each database, as far as this instance knows it. */
export class Catalogues<C> {
  readonly #known = new Map<string, Known<C>>()
  readonly #versions: ReturnType<Tiercel['extension']['ownCache']>

  constructor(private readonly tiercel: Tiercel) {
    this.#versions = tiercel.extension.ownCache(CATALOGUE, VERSION_MS)
  }

  /** The latest, however old. */
  last({ database }: Session): Catalogue<C> | undefined {
    return this.#known.get(database)?.catalogue
  }

  /** The latest, unless it is time to look again. */
  fresh({ database }: Session): Catalogue<C> | undefined {
    const { catalogue, lookedUntil = 0 } = this.#known.get(database) ?? {}
    const version = this.#versions.peek(database)
    const isFresh = version === undefined ? performance.now() < lookedUntil : version === catalogue?.version
    return isFresh ? catalogue : undefined
  }

  /** Looks through `link`, which is outside any transaction. */
  async read({ database }: Session, link: Link<Session, C>): Promise<Catalogue<C>> {
    const known = this.#open(database)
    const began = performance.now()
    let isFirstToLook = false
    let isWaiting = true
    const look = async (): Promise<string> => {
      if (!isWaiting) throw new Error('the connection has gone on to other work')
      isFirstToLook = true
      return link.readVersion()
    }
    // Another connection's failure is not ours.
    const sharing = this.#versions.get(database, look, TAGS).catch(() => undefined)
    const shared = await unlessSlow(sharing, LOOK_PATIENCE, () => isFirstToLook)
    isWaiting = false
    const version = shared ?? (await link.readVersion())
    const lookedUntil = shared === undefined ? began + VERSION_MS : 0
    const { catalogue: earlier, loading } = known
    known.lookedUntil = earlier?.version === version ? lookedUntil : 0
    if (earlier?.version === version) return earlier
    const loadingElsewhere =
      loading?.version === version ? loading.catalogue.catch(() => undefined) : undefined
    const others = loadingElsewhere && (await unlessSlow(loadingElsewhere, LOAD_PATIENCE))
    if (others !== undefined) return others

    const load = async (): Promise<Catalogue<C>> => {
      const catalogue = { version, contents: await link.readCatalogue() }
      // A write that was planned under the old one may have changed more than it said, as through a new trigger.
      if (earlier !== undefined && (isFirstToLook || shared === undefined || known.hasWritten))
        await this.tiercel.invalidateTag(EVERYTHING)
      known.catalogue = catalogue
      return catalogue
    }
    known.loading = { version, catalogue: load() }
    return known.loading.catalogue
  }

  /** Has `look` called once any change of the catalogue from before this write must have shown, in case nothing else looks. */
  wrote({ database }: Session, look: () => Promise<boolean>): void {
    const known = this.#open(database)
    known.hasWritten = true
    clearTimeout(known.recheck)
    const recheck = async (): Promise<void> => {
      const timer = known.recheck
      if ((await look()) && timer === known.recheck) known.hasWritten = false
    }
    known.recheck = root.runInAsyncScope(() => setTimeout(recheck, VERSION_MS + 100).unref())
  }

  #open(database: string): Known<C> {
    const known = this.#known.get(database) ?? {
      catalogue: undefined,
      loading: undefined,
      recheck: undefined,
      hasWritten: false,
      lookedUntil: 0,
    }
    // A server that restarts has another name.
    this.#known.delete(database)
    this.#known.set(database, known)
    if (this.#known.size > MOST_DATABASES) this.#known.delete(this.#known.keys().next().value as string)
    return known
  }
}
