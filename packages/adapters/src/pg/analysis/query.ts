import type { Alias, JoinExpr, Node, RangeVar, SelectStmt, WithClause } from 'libpg-query'
import type { Routine } from '../catalogue.js'
import { REPEATABLE_NODES, SYSTEM_COLUMNS } from './built-ins.js'
import { mayMeanNow } from './canonical.js'
import { noteCall, noteCast, noteOperator } from './expressions.js'
import type { Change, Findings } from './findings.js'
import { noteModification, type Walker } from './modifications.js'
import type { Names } from './names.js'
import type { Level, Mention } from './pins.js'
import { References } from './references.js'
import { kindOf, nameOf, partsOf, referenceOf } from './tree.js'

/** Some steps take time for each pair of a mention and a reference. */
const MOST_MENTIONS = 1000

type Side = Pick<Mention, 'isRenamed' | 'isNullable'>

/** Walks one statement, with its subqueries, and notes all that it reads, calls and changes. */
export class Query implements Walker {
  readonly mentions: Mention[] = []
  /** Other than in the bare items of the outer select list. */
  readonly references = new References()
  level: Level | undefined
  /** That of the statement itself, if it is a SELECT. */
  outer: Level | undefined
  /** The last that it noted, which is that of the statement itself if that is a write. */
  ownChange: Change | undefined
  hasAggregate = false
  readonly #parameters = new Set<number>()
  readonly #bare = new References()
  /** How many enclosing WITH queries have each name. */
  readonly #withNames = new Map<string, number>()
  /** The aliases of what is not a table: whether each may be a single value, as a function's result may. */
  readonly #derived = new Map<string, boolean>()

  constructor(
    readonly findings: Findings,
    readonly names: Names,
    /** In a function, a name may be a variable, and a parameter is not the statement's. */
    readonly isInRoutine: boolean,
  ) {}

  run(statement: Node): this {
    if ('SelectStmt' in statement) this.#select(statement.SelectStmt, true)
    else this.visit(statement)
    this.#noteAttributeCalls()
    return this
  }

  /** Takes any part of a tree. A node is an object whose one key is capitalised. */
  visit(part: unknown): void {
    if (typeof part !== 'object' || part === null) return
    if (!Array.isArray(part) && /^[A-Z]/.test(kindOf(part as Node))) this.#node(part as Node)
    else for (const child of Object.values(part)) this.visit(child)
  }

  /** Runs `walk` in a new level, where the WITH queries hide tables. */
  within(withClause: WithClause | undefined, where: Node | undefined, walk: (level: Level) => void): void {
    const queries = (withClause?.ctes ?? []).flatMap((node) =>
      'CommonTableExpr' in node ? node.CommonTableExpr : [],
    )
    const count = (name: string | undefined = '', by = 1): unknown =>
      this.#withNames.set(name, (this.#withNames.get(name) ?? 0) + by)
    // Without RECURSIVE, a query sees only those before it, and its own name still means the table.
    if (withClause?.recursive) for (const { ctename } of queries) count(ctename)
    for (const query of queries) {
      this.visit(query)
      if (!withClause?.recursive) count(query.ctename)
    }
    const enclosing = this.level
    this.level = { where, mentions: [], mergesColumns: false, isRowByRow: true }
    walk(this.level)
    this.level = enclosing
    for (const { ctename } of queries) count(ctename, -1)
  }

  from(
    items: readonly (Node | undefined)[],
    level: Level,
    side: Side = { isRenamed: false, isNullable: false },
  ): void {
    for (const item of items) {
      if (item === undefined) continue
      if ('JoinExpr' in item) this.#join(item.JoinExpr, level, side)
      else if ('RangeVar' in item) {
        const { schemaname, relname = '', alias } = item.RangeVar
        if (schemaname === undefined && this.#withNames.get(relname))
          this.#derive(alias?.aliasname ?? relname, false)
        else this.mention(item.RangeVar, level, side)
      } else if ('RangeSubselect' in item) {
        this.#derive(item.RangeSubselect.alias?.aliasname, false)
        this.visit(item.RangeSubselect.subquery)
      } else if ('RangeFunction' in item) {
        // Without an alias, it goes by its function's name.
        this.#derive(item.RangeFunction.alias?.aliasname ?? '', true)
        this.visit(item.RangeFunction)
      } else this.visit(item)
    }
  }

  mention(range: RangeVar, level: Level, { isRenamed, isNullable }: Side): Mention[] {
    const { findings, names } = this
    if (this.mentions.length > MOST_MENTIONS) throw new RangeError('too many tables')
    const name = nameOf(range)
    const { relations, temporary } = names.relation(name)
    if (temporary !== undefined) {
      findings.doNotCache(`${range.relname} is temporary`)
      findings.follow({ uses: names.session.temporary?.uses ?? [] }, names)
    } else if (relations.length === 0) findings.doNotCache(`${name.join('.')} is not in the catalogue`)
    const { aliasname: alias, colnames }: Alias = range.alias ?? {}
    return relations.map((relation) => {
      const mention = {
        relation,
        alias,
        level,
        isNullable,
        isRenamed: isRenamed || !!colnames,
        usesAllColumns: false,
      }
      findings.follow({ read: relation }, names)
      level.mentions.push(mention)
      this.mentions.push(mention)
      return mention
    })
  }

  #join(join: JoinExpr, level: Level, side: Side): void {
    const { jointype, larg, rarg, isNatural, usingClause, alias, quals } = join
    const isRenamed = side.isRenamed || alias !== undefined
    const first = level.mentions.length
    const isNullableIn = (type: string): boolean =>
      side.isNullable || jointype === type || jointype === 'JOIN_FULL'
    this.from([larg], level, { isRenamed, isNullable: isNullableIn('JOIN_RIGHT') })
    this.from([rarg], level, { isRenamed, isNullable: isNullableIn('JOIN_LEFT') })
    if (isNatural) for (const mention of level.mentions.slice(first)) mention.usesAllColumns = true
    for (const column of partsOf(usingClause)) this.references.add([column])
    if (isNatural || usingClause !== undefined) {
      level.mergesColumns = true
      noteOperator(this, ['='])
    }
    this.#derive(alias?.aliasname, false)
    this.visit(quals)
  }

  #derive(alias: string | undefined, mayBeValue: boolean): void {
    if (alias !== undefined) this.#derived.set(alias, mayBeValue || this.#derived.get(alias) === true)
  }

  #select(select: SelectStmt, isOuter: boolean): void {
    const { withClause, fromClause = [], targetList = [], larg, rarg, intoClause: _, ...rest } = select
    if (select.lockingClause !== undefined) this.findings.doNotCache('it locks rows')
    this.within(withClause, select.whereClause, (level) => {
      if (isOuter) this.outer = level
      this.from(fromClause, level)
      level.isRowByRow = !(larg || select.distinctClause || select.groupClause || select.havingClause)
      for (const arm of [larg, rarg]) if (arm !== undefined) this.#select(arm, false)
      for (const target of targetList) {
        const bare = isOuter && 'ResTarget' in target ? referenceOf(target.ResTarget.val) : undefined
        if (bare === undefined) this.visit(target)
        else this.#bare.add(bare)
      }
      this.visit(rest)
    })
  }

  #node(node: Node): void {
    const { findings, level } = this
    if ('SelectStmt' in node) this.#select(node.SelectStmt, false)
    else if ('ColumnRef' in node) {
      const parts = partsOf(node.ColumnRef.fields)
      if (parts.join('.') === '') for (const mention of level?.mentions ?? []) mention.usesAllColumns = true
      else this.references.add(parts)
    } else if ('A_Const' in node) {
      if (mayMeanNow(node.A_Const.sval?.sval ?? '')) findings.doNotCache('a value may mean the present time')
    } else if ('ParamRef' in node) {
      const { number = 0 } = node.ParamRef
      ;(this.#parameters.has(number) ? findings.repeatedParameters : this.#parameters).add(number)
    } else if ('RangeVar' in node && level !== undefined) this.from([node], level)
    else if (!noteModification(this, node)) {
      this.#expression(node)
      this.visit(Object.values(node)[0])
    }
  }

  #expression(node: Node): void {
    const { findings, names, level } = this
    if ('FuncCall' in node) this.#noteKinds(noteCall(this, node.FuncCall))
    else if ('TypeCast' in node) noteCast(this, partsOf(node.TypeCast.typeName?.names), node.TypeCast.arg)
    else if ('A_Expr' in node) {
      const isBetween = node.A_Expr.kind?.includes('BETWEEN')
      for (const name of isBetween ? [['<'], ['<='], ['>'], ['>=']] : [partsOf(node.A_Expr.name)])
        noteOperator(this, name)
    } else if ('SubLink' in node)
      noteOperator(this, node.SubLink.operName ? partsOf(node.SubLink.operName) : ['='])
    else if ('SortBy' in node) noteOperator(this, partsOf(node.SortBy.useOp))
    else if ('CaseExpr' in node && node.CaseExpr.arg !== undefined) noteOperator(this, ['='])
    else if ('A_Indirection' in node) {
      // `(value).name` calls a function, unless the value has such a field.
      for (const field of partsOf(node.A_Indirection.indirection)) this.#call(names.routines([field]))
    } else if ('SQLValueFunction' in node)
      findings.doNotCache(`it uses ${node.SQLValueFunction.op?.replace(/^SVFOP_|_N$/g, '')}`)
    else if ('RangeTableSample' in node) findings.doNotCache('it samples a table')
    else if (!REPEATABLE_NODES.has(kindOf(node)))
      findings.doNotCache(`its ${kindOf(node)} is not known to be repeatable`)
    if ('FuncCall' in node && node.FuncCall.over !== undefined && level !== undefined)
      level.isRowByRow = false
  }

  #call(routines: readonly Routine[]): void {
    for (const routine of routines) this.findings.follow({ routine }, this.names)
    this.#noteKinds(routines)
  }

  #noteKinds(routines: readonly Routine[]): void {
    this.hasAggregate ||= routines.some(({ kind }) => kind === 'a')
    if (this.level !== undefined && routines.some(({ kind, returnsSet }) => kind !== 'f' || returnsSet))
      this.level.isRowByRow = false
  }

  /** `t.name` calls a function with the whole row, unless `t` has such a column. */
  #noteAttributeCalls(): void {
    this.level = this.outer
    for (const [table, columns] of [...this.references.byTable, ...this.#bare.byTable]) {
      for (const column of columns) {
        if (SYSTEM_COLUMNS.has(column)) this.findings.doNotCache(`it reads the system column ${column}`)
        if (table === undefined || !this.names.catalogue.named.routines.has(column)) continue
        const mentions = this.mentions.filter(({ alias, relation }) => (alias ?? relation.name) === table)
        const others = mentions.filter(
          ({ relation, isRenamed }) => isRenamed || !relation.columns.some(({ name }) => name === column),
        )
        const mayBeValue = this.#derived.get(table) || this.#derived.has('')
        if (mentions.length > 0 && others.length === 0 && !this.#derived.has(table)) continue
        const routines = this.names.routines([column]).filter(({ takesRow }) => takesRow || mayBeValue)
        if (routines.length > 0) for (const mention of others) mention.usesAllColumns = true
        this.#call(routines)
      }
    }
  }
}
