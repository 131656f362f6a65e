import type { KeyId } from '../../keys/key.js'

const IN_KEYS = /[%:{}]/
const ALL_IN_KEYS = new RegExp(IN_KEYS, 'g')
const IN_NAMES = /[%:{}#]/g

function percent(character: string): string {
  return `%${character.charCodeAt(0).toString(16).toUpperCase()}`
}

/** Users' text can then neither end a part of a name nor choose a Cluster slot. */
function escapeName(name: string): string {
  return name.replace(IN_NAMES, percent)
}

/** The names of a namespace's keys and channels. Those under `{namespace}` share one Cluster slot: the home. */
export class Keyspace {
  readonly events: string
  readonly notices: string
  readonly #spread: string
  readonly #home: string
  readonly #channels: string

  constructor(prefix: string, namespace: string, db: number) {
    this.#spread = `${prefix}${escapeName(namespace)}:`
    this.#home = `${prefix}{${escapeName(namespace)}}:`
    // Pub/sub knows no databases, so the number is part of the name.
    this.#channels = `${this.#home}${db}:`
    this.events = `${this.#channels}events`
    this.notices = `${this.#channels}notices`
  }

  channelOf(instance: string): string {
    return `${this.#channels}to:${instance}`
  }

  home(kind: string, name?: string): string {
    return name === undefined ? this.#home + kind : `${this.#home}${kind}:${escapeName(name)}`
  }

  /** The own key of each tag. */
  tags(tags: readonly string[]): string[] {
    return tags.map((tag) => this.home('tag', tag))
  }

  /** A key outside the home slot that is no cache's record: no cache's name starts with `#`. */
  apart(kind: string, name: string): string {
    return `${this.#spread}#${kind}:${escapeName(name)}`
  }

  /** Like `apart`, with a hash tag, for a family of keys that one script uses. */
  together(kind: string, name: string): string {
    return `${this.#spread}#${kind}:{${escapeName(name)}}`
  }

  /** What the keys of a cache's records start with; of their `copy`th copies, if it is sharded. */
  records(cache: string, copy = 0): string {
    return `${this.#spread}${escapeName(cache)}${copy === 0 ? '' : `#${copy}`}:`
  }
}

export function recordKey(prefix: string, id: KeyId): string {
  return prefix + (typeof id === 'number' || !IN_KEYS.test(id) ? id : id.replace(ALL_IN_KEYS, percent))
}

export function idOfRecord(prefix: string, key: string): string {
  return key.slice(prefix.length).replace(/%(25|3A|7B|7D)/g, decodeURIComponent)
}
