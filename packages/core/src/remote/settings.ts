/** What a cache's writers must obey, wherever it was declared. In each, higher is stricter and 0 is off. */
export interface Settings {
  /** The `maxStaleness` of strong readers. */
  readonly strong: number
  readonly doubleDelete: number
  /** Copies of each record, besides the first. */
  readonly shards: number
  readonly filter: number
}

const NAMES = ['strong', 'doubleDelete', 'shards', 'filter'] as const

/** As they are recorded in Redis. */
export function listSettings(settings: Settings): string[] {
  return NAMES.filter((name) => settings[name] > 0).map((name) => `${name}=${settings[name]}`)
}

export function strictest(own: Settings, recorded: readonly string[]): Settings {
  if (recorded.length === 0) return own
  const settings = { ...own }
  for (const setting of recorded) {
    const [given, value] = setting.split('=')
    const name = NAMES.find((known) => known === given)
    if (name !== undefined && Number(value) > settings[name]) settings[name] = Number(value)
  }
  return settings
}

export function isStricter(settings: Settings, than: Settings): boolean {
  return settings !== than && NAMES.some((name) => settings[name] > than[name])
}
