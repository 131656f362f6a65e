/** What all feeds share. The feeds themselves are under this package's subpaths. */
export type { Evictable, Extension, OwnCache, Transaction } from './feed/host.js'
export * from './feed/public.js'
