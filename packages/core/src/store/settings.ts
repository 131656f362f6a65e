/** What a cache's writers must obey, wherever it was declared. In each, higher is stricter and 0 is off. */
export interface SharedSettings {
  /** The `maxStaleness` of strong readers. */
  readonly strong: number
  readonly doubleDelete: number
  /** Copies of each record, besides the first. */
  readonly shards: number
  readonly filter: number
  /** 1 if the cache has `writeBehind`, so that the source may be older than Redis. */
  readonly behind: number
  /** 1 if the policy has `tags`. It concerns the other readers, and no writer. */
  readonly tags: number
}

export const DEFAULT_HOLD_OFF = 1000
/** A strong reader relies on this share of its registration, in case its clock runs slower than Redis's. */
export const STRONG_SHARE = 0.9

const NAMES = ['strong', 'doubleDelete', 'shards', 'filter', 'behind'] as const

/** As they are recorded in Redis. */
export function listSettings(settings: SharedSettings): string[] {
  return [...NAMES, 'tags' as const]
    .filter((name) => settings[name] > 0)
    .map((name) => `${name}=${settings[name]}`)
}

/** Whether a writer that is on its defaults would do too little. */
export function exceedsDefaults({ strong, doubleDelete, shards, filter, behind }: SharedSettings): boolean {
  return strong + shards + filter + behind > 0 || doubleDelete > DEFAULT_HOLD_OFF
}

/** The addressings with which the cache is read, by the settings that are recorded in Redis. */
export function addressingsOf(recorded: readonly string[]): string[] {
  return recorded.flatMap((setting) => /^reads:(\S+)/.exec(setting)?.[1] ?? [])
}

export function strictest(own: SharedSettings, recorded: readonly string[]): SharedSettings {
  if (recorded.length === 0) return own
  const settings = { ...own }
  for (const setting of recorded) {
    const [given, value] = setting.split('=')
    const name = NAMES.find((known) => known === given)
    if (name !== undefined && Number(value) > settings[name]) settings[name] = Number(value)
  }
  return settings
}

export function isStricter(settings: SharedSettings, than: SharedSettings): boolean {
  return settings !== than && NAMES.some((name) => settings[name] > than[name])
}
