import { type Catalogue, type Definition, find, type Relation, storesItsRows } from './catalogue.js'
import { isBareFunction, isPure } from './functions.js'
import { quoted } from './listing.js'
import type { References } from './references.js'

const CLAUSES: readonly (readonly [word: string, reason: string])[] = [
  ['for update', 'it locks rows'],
  ['for share', 'it locks rows'],
  ['lock', 'it locks rows'],
  ['into', 'it has INTO'],
  ['procedure', 'it has PROCEDURE'],
  ['sql_no_cache', 'it has SQL_NO_CACHE'],
  ['sql_calc_found_rows', 'it has SQL_CALC_FOUND_ROWS'],
  ['for system_time', 'it has FOR SYSTEM_TIME'],
  ['tablesample', 'it has TABLESAMPLE'],
  ['examined', 'it has ROWS EXAMINED'],
  ['value for', 'it uses a sequence'],
  ['unix_timestamp()', 'it calls unix_timestamp(), whose result can change by itself'],
]

/** The relations on which a query's result depends. Each method gives the reason if there is more to it than those. */
export class Sources {
  readonly relations = new Set<Relation>()

  constructor(
    private readonly catalogue: Catalogue,
    private readonly ignoresCase: boolean,
  ) {}

  addQuery(references: References, schema: string | undefined): string | undefined {
    const refusal = this.#checkExpressions(references)
    if (refusal !== undefined) return refusal
    for (const table of references.tables) {
      const name = { name: table.name, schema: table.schema ?? schema ?? '' }
      const relation = find(this.catalogue, name, this.ignoresCase)
      const reason = relation
        ? this.add(relation)
        : `it reads ${quoted(table)}, which is not a table that can be cached`
      if (reason !== undefined) return reason
    }
    return undefined
  }

  add(relation: Relation): string | undefined {
    if (this.relations.has(relation)) return undefined
    this.relations.add(relation)
    const { view, virtualColumns, engine } = relation
    if (view?.text === '') return hiddenView(relation)
    if (view === undefined && !storesItsRows(relation))
      return `it reads ${quoted(relation)}, whose engine is ${engine}`
    const check = ({ references, schema }: Definition): string | undefined =>
      references ? this.addQuery(references, schema) : 'its definition was not understood'
    const reason = (view ? [view] : virtualColumns).map(check).find(Boolean)
    return reason && `${reason}, through ${quoted(relation)}`
  }

  #checkExpressions({ words, names, calls, hasVariable }: References): string | undefined {
    if (hasVariable) return 'it uses a variable'
    const clause = CLAUSES.find(([word]) => words.has(word))
    if (clause !== undefined) return clause[1]
    if (names.has('nextval') || names.has('currval')) return 'it uses a sequence'
    const call = calls.find(({ schema, name }) => {
      const key = name.toLowerCase()
      return schema !== undefined || !isPure(key) || this.catalogue.routines.has(key)
    })
    const name = call?.name.toLowerCase() ?? [...words].find(isBareFunction)
    return name && `it calls ${name}(), whose result may change by itself`
  }
}

export function hiddenView(view: Relation): string {
  const remedy = `GRANT SHOW VIEW ON ${quoted({ schema: undefined, name: view.schema })}.*`
  return `the user cannot see the definition of ${quoted(view)}; run ${remedy} for it, and reconnect`
}
