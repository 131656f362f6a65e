import { hash } from 'node:crypto'
import type { Column, Named } from '../catalogue.js'

/** What can happen to a table's rows: an insert, a delete, or the update of a column. */
export type Event = 'insert' | 'delete' | Column

const LONGEST_TAG = 200

function digest(text: string): string {
  return `~${hash('sha256', text, 'base64url').slice(0, 22)}`
}

/** Only letters, digits and underscores stand for themselves, so that no name can pass for two. */
function part(name: string): string {
  return /^\w+$/.test(name) ? name : digest(name)
}

function bounded(tag: string): string {
  return tag.length > LONGEST_TAG ? `sql:${digest(tag)}` : tag
}

/** Every entry of a database carries this. */
export function databaseTag(database: string): string {
  return `sql:db:${part(database)}`
}

/** The tags of one table. They depend on names alone, so that every service, replica and feed has the same. */
export class TableTags {
  /** `T`: any of its rows may have changed. Every read of it carries this. */
  readonly whole: string

  constructor(database: string, { schema, name }: Named) {
    this.whole = bounded(`sql:${part(database)}.${part(schema)}.${part(name)}`)
  }

  /** `T:any`: every narrower write emits this. */
  get any(): string {
    return `${this.whole}:any`
  }

  /** `T#unknown`: a row was inserted, and its key is not known. */
  get unknownKey(): string {
    return `${this.whole}#?`
  }

  /** Stands for all of its events, to a feed, which cannot tell them apart. */
  get anyEvent(): string {
    return `${this.whole}:event`
  }

  /** A text may be a secret, and tags can be read in Redis. */
  row(key: readonly Column[], values: readonly string[]): string {
    const parts = values.map((value, index) => (key[index]?.form === 'text' ? digest(value) : value))
    return bounded(`${this.whole}#${parts.join(',')}`)
  }

  event(event: Event): string {
    return bounded(`${this.whole}:${typeof event === 'string' ? event : `set.${part(event.name)}`}`)
  }

  /** `event@c=v`, or without a value, `event@c=?`. */
  narrowed(event: Event, column: Column, value = '?'): string {
    return bounded(`${this.event(event)}@${part(column.name)}=${value}`)
  }
}
