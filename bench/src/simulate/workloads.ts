import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { seeded, zipf } from '../workload.js'

export interface Request {
  /** Milliseconds from the start. */
  readonly at: number
  readonly key: string
  readonly isWrite: boolean
}

export interface Workload {
  readonly name: string
  readonly requests: readonly Request[]
  readonly maxSize: number
  readonly life: `${number}s`
  /** How long the source takes. */
  readonly loadMs: number
  /** Whether its log is nginx's, whose times are whole seconds. */
  readonly isAccessLog?: boolean
  /** Whether it runs on one instance without Redis. */
  readonly isAlone?: boolean
}

const SECONDS = 20
const PER_SECOND = 1000
const USUAL = { maxSize: 1000, life: '5s', loadMs: 2 } as const

/** Arrivals are a Poisson process. */
function timed(
  seed: number,
  writes: number,
  keyAt: (at: number, random: () => number) => unknown,
): Request[] {
  const random = seeded(seed)
  const requests: Request[] = []
  for (let at = 0; at < SECONDS * 1000; at += (-Math.log(random()) * 1000) / PER_SECOND)
    requests.push({ at, key: String(keyAt(at, random)), isWrite: random() < writes })
  return requests
}

export function synthetic(): Workload[] {
  const skewed = (seed: number, keys: number, skew: number, writes: number): Request[] =>
    timed(seed, writes, zipf(keys, skew, seeded(seed + 100)))
  const age = zipf(2000, 0.9, seeded(105))
  const usual = skewed(1, 10_000, 1, 0.02)
  const written = skewed(2, 1000, 1.2, 0.2)
  return [
    { ...USUAL, name: 'Zipf 1.0, 2% writes', requests: usual },
    { ...USUAL, name: 'The same, logged in whole seconds', requests: usual, isAccessLog: true },
    { ...USUAL, name: 'The same, one instance without Redis', requests: usual, isAlone: true },
    { ...USUAL, name: 'Zipf 1.2, 20% writes', requests: written },
    { ...USUAL, name: 'The same, loads of 50 ms', requests: written, loadMs: 50 },
    {
      ...USUAL,
      name: 'Uniform, 1% writes, life 2 s',
      requests: skewed(3, 500, 0, 0.01),
      life: '2s',
      maxSize: 100,
    },
    {
      ...USUAL,
      name: 'Newest keys hottest, 5% writes',
      requests: timed(4, 0.05, (at) => Math.floor(at / 50) - age()),
    },
  ]
}

/** The start of a file with a key on each line, which is given times and writes. */
export function ofTrace(path: string): Workload {
  const bytes = readFileSync(path)
  const keys = String(path.endsWith('.gz') ? gunzipSync(bytes) : bytes)
    .trim()
    .split(/\r?\n/)
  let next = 0
  const requests = timed(5, 0.02, () => keys[next++ % keys.length])
  return { ...USUAL, name: `${basename(path).split('.')[0]}, 2% writes`, requests }
}
