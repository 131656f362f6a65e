import type { Column } from '../catalogue.js'
import type { Mention } from './pins.js'

/**
 * The columns that a statement refers to. A reference counts for every mention that it could mean in any scope, which
 * may be too many but is never too few.
 */
export class References {
  /** By the table's name, where one is given. A star is the empty string. */
  readonly byTable = new Map<string | undefined, Set<string>>()

  add(parts: readonly string[]): void {
    const table = parts.at(-2)
    this.byTable.set(table, (this.byTable.get(table) ?? new Set<string>()).add(parts.at(-1) ?? ''))
  }

  columnsOf({ relation, alias = relation.name, isRenamed, usesAllColumns }: Mention): readonly Column[] {
    const [bare, qualified] = [this.byTable.get(undefined), this.byTable.get(alias)]
    // Stars, whole-row references and NATURAL mean all columns.
    if (isRenamed || usesAllColumns || qualified?.has('') || bare?.has(alias)) return relation.columns
    return relation.columns.filter(({ name }) => bare?.has(name) || qualified?.has(name))
  }
}
