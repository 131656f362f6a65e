import { batched } from '../../client/batcher.js'
import { ignore } from '../../runtime/reporter.js'
import { listSettings } from '../settings.js'
import type { CacheSync } from './cache-sync.js'
import type { HomeSlot } from './home.js'
import { SETTING_MS } from './scripts/home.js'
import { redeclareScript } from './scripts/sync.js'

/** Keeps in Redis the settings that other instances must obey, in one request for all caches. */
export class Declarations {
  #renewedAt: number
  readonly #hasLapsed = batched(async (syncs: CacheSync[]) => {
    const keys = syncs.map(({ settingsKey }) => settingsKey)
    const settings = syncs.map(({ options }) => listSettings(options.settings).join(' '))
    const [lapsed] = (await this.home.run<[number[]]>(redeclareScript, keys, settings)).rest
    return syncs.map((_sync, index) => lapsed.includes(index))
  })

  constructor(private readonly home: HomeSlot) {
    this.#renewedAt = home.router.environment.clock.now()
  }

  keep(syncs: Iterable<CacheSync>): void {
    const now = this.home.router.environment.clock.now()
    const isDue = now - this.#renewedAt > SETTING_MS / 4
    if (isDue) this.#renewedAt = now
    for (const sync of syncs) {
      sync.declare()
      if (isDue && sync.concernsOthers)
        this.#hasLapsed(sync)
          .then((hasLapsed) => (hasLapsed ? sync.sync() : undefined))
          .catch(ignore)
    }
  }
}
