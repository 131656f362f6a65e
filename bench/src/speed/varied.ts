import { range, seeded } from '../workload.js'
import type { Inputs } from './rows.js'

const WORDS = ['order', 'billing', 'status', 'region', 'note', 'customer', 'total', 'external', 'line', 'due']
const FOREIGN = ['Größe', 'crème', 'доставка', '東京都', '배송', 'شحن', '🙂']
const TEMPLATES = 256

/** UUID keys under a prefix, and rows of 15 to 45 columns with nulls and text in several scripts. */
export function variedInputs(seed: number): Inputs {
  const random = seeded(seed)
  const below = (limit: number): number => Math.floor(random() * limit)
  const pick = <T>(choices: T[]): T => choices[below(choices.length)] as T
  const words = (from: string[], most: number): string[] => range(1 + below(most)).map(() => pick(from))
  const hex = (digits: number): string =>
    range(digits)
      .map(() => below(16).toString(16))
      .join('')
  const uuid = (): string => [8, 4, 4, 4, 12].map(hex).join('-')
  const types: (() => unknown)[] = [
    () => below(1000),
    () => below(2 ** 40),
    () => below(1e6) / 100,
    () => random() < 0.5,
    uuid,
    () => new Date(1.6e12 + below(2e11)).toISOString(),
    () => words(WORDS, 3).join(' '),
    () => words([...WORDS, ...FOREIGN], 12).join(' '),
  ]
  const columns = range(15 + below(31)).map((n) => ({
    name: `${words(WORDS, 2).join('_')}_${n}`,
    make: pick(types),
    nulls: pick([0, 0, 0.2, 0.9]),
  }))
  // Made beforehand, so that the loader costs as little as in the other groups.
  const templates = range(TEMPLATES).map(() =>
    Object.fromEntries(columns.map(({ name, make, nulls }) => [name, random() < nulls ? null : make()])),
  )
  const prefix = words([...WORDS, ...FOREIGN], 3).join(':')
  const stem = `${prefix}:${uuid().slice(0, -12)}`
  return {
    key: () => `${prefix}:${uuid()}`,
    newKey: (n) => stem + n.toString(16).padStart(12, '0'),
    row: (id, n) => ({ ...templates[n % TEMPLATES], id }),
  }
}
