import type { PlainPolicy } from 'tiercel'
import { KEYS } from './members.js'

/** A way to write a row. Those that begin with `changed` place their marker inside `invalidateAfter`. */
export type Way = MarkedWay | 'update' | 'put' | 'invalidate' | 'tag' | 'clear' | 'set' | 'refresh'
export type MarkedWay = 'changed' | 'changed.tag' | 'changed.clear'

/** A cache of rows in the chaos run. */
export interface Entity {
  readonly policy?: PlainPolicy
  /** Default: `KEYS`. */
  readonly keys?: readonly number[]
  /** Each write picks one of them. */
  readonly ways: readonly Way[]
  /** What gives each entry the tag of its row. */
  readonly taggedBy?: 'policy' | 'loader'
  /** It is written only just before a fault, since a later write would hide that one was lost. */
  readonly isSpared?: boolean
}

export const range = (length: number): number[] => Array.from({ length }, (_, n) => n)

/** The caches that release 0.1.0 can run too. */
export const RELEASED_ENTITIES: Record<string, Entity> = {
  plain: { ways: ['invalidate', 'invalidate', 'update'] },
  tiny: { policy: { maxSize: 1, shards: 2 }, ways: ['invalidate', 'invalidate', 'update'] },
  tagged: { taggedBy: 'policy', ways: ['tag', 'tag', 'clear', 'update'] },
  refreshed: {
    policy: { refreshAfterWrite: 400, eviction: 's3fifo' },
    taggedBy: 'policy',
    ways: ['tag', 'invalidate'],
  },
  owned: { ways: ['put', 'set', 'refresh'] },
  strong: { policy: { consistency: 'strong' }, ways: ['update'] },
  rare: { keys: range(24), taggedBy: 'policy', ways: ['invalidate', 'tag', 'update', 'set'], isSpared: true },
}

const thrice = (...ways: Way[]): Way[] => [...ways, ...ways, ...ways]

/**
 * With more keys and few clears, a page outlives `maxStaleness` between writes. A hold-off would soon end an old entry
 * that a lost dependency or marker had left, so some have none.
 */
export const ENTITIES: Record<string, Entity> = {
  ...RELEASED_ENTITIES,
  strong: {
    policy: { consistency: 'strong' },
    keys: range(6),
    taggedBy: 'loader',
    ways: [...thrice('update', 'update', 'changed.tag'), 'changed.clear'],
  },
  grants: {
    policy: { consistency: 'strong', doubleDelete: 0 },
    keys: range(12),
    taggedBy: 'loader',
    ways: [...thrice('invalidate', 'tag', 'tag'), 'clear'],
  },
  calm: {
    policy: { doubleDelete: 0 },
    keys: range(12),
    taggedBy: 'loader',
    ways: [...thrice('invalidate', 'update', 'tag', 'changed.tag'), 'clear', 'changed.clear'],
  },
  abandoned: { policy: { doubleDelete: 0 }, taggedBy: 'loader', ways: [], isSpared: true },
}

export const keysOf = ({ name }: { name: string }): readonly number[] => ENTITIES[name]?.keys ?? KEYS
export const isStrong = (name: string): boolean => ENTITIES[name]?.policy?.consistency === 'strong'

/** Two of the caches share their tags. */
export const tagOf = (name: string, key: number): string => `${name === 'refreshed' ? 'tagged' : name} ${key}`
