import { setTimeout as sleep } from 'node:timers/promises'

/** Uniform numbers from 0 to 1 that are the same for the same seed. */
export function seeded(seed: number): () => number {
  let state = (seed * 7919 + 1) % 2_147_483_647
  return () => {
    state = (state * 48_271) % 2_147_483_647
    return state / 2_147_483_647
  }
}

/** Draws ranks from 0 to `count - 1`, each with a chance proportional to 1 ÷ (rank + 1) ^ skew. */
export function zipf(count: number, skew: number, random: () => number): () => number {
  let total = 0
  const upTo = Float64Array.from({ length: count }, (_, rank) => (total += (rank + 1) ** -skew))
  return () => {
    const point = random() * total
    let [low, high] = [0, count - 1]
    while (low < high) {
      const middle = (low + high) >> 1
      if ((upTo[middle] as number) < point) low = middle + 1
      else high = middle
    }
    return low
  }
}

export function percentile(values: ArrayLike<number>, share: number): number {
  return Float64Array.from(values).sort()[Math.min(values.length - 1, Math.floor(values.length * share))] ?? 0
}

export function markdownTable([head = [], ...rows]: (string | number)[][], textColumns = 1): string {
  const rule = head.map((_, column) => (column < textColumns ? '---' : '--:'))
  const show = (cell: string | number): string =>
    typeof cell === 'string' ? cell : cell.toLocaleString('en', { maximumFractionDigits: cell < 100 ? 2 : 0 })
  return [head, rule, ...rows].map((row) => `| ${row.map(show).join(' | ')} |`).join('\n')
}

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index)

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0)

/** Milliseconds on a monotonic clock that all of this machine's processes share. */
export const machineTime = (): number => Number(process.hrtime.bigint() / 1000n) / 1000

/** Starts each request at the first tick after it is due, however many earlier ones have yet to end. */
export async function openLoop(
  dueTimes: Iterable<number>,
  start: (dueAt: number) => void,
  tickMs = 1,
): Promise<void> {
  for (const dueAt of dueTimes) {
    while (machineTime() < dueAt) await sleep(tickMs)
    start(dueAt)
  }
}
