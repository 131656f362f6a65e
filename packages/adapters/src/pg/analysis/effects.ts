import type { Column, ForeignKey, Relation, Routine, Trigger, Uses } from '../catalogue.js'
import { FIRST_USER_OID } from '../catalogue-sql.js'
import { bodyOf } from './bodies.js'
import { behaviourOf, setsFirstArgument } from './built-ins.js'
import { noteSetting } from './expressions.js'
import { type Change, type Findings, type Lead, type Operation, wholeChange } from './findings.js'
import { labelOf, type Names, withDescendants } from './names.js'
import { noteStatement } from './statements.js'
import { whyUnreadable } from './tree.js'

/** The bits of a trigger's type. */
const FIRES_ON: Readonly<Record<Operation, number>> = { insert: 4, delete: 8, update: 16, truncate: 32 }
const BEFORE_EACH_ROW = 3
const KINDS: Partial<Record<Relation['kind'], string>> = {
  f: 'a foreign table',
  S: 'a sequence',
  c: 'a type',
}

/** Follows all that a text sets off: views, functions, defaults, constraints, triggers and cascades. */
export class Effects {
  readonly #seen = new Set<unknown>()
  #names: Names
  hasRunRoutine = false

  constructor(
    private readonly findings: Findings,
    names: Names,
  ) {
    this.#names = names
  }

  run(): this {
    // A cast between built-in types may be applied anywhere, without a sign of it in the text.
    if (this.findings.usesSession)
      for (const type of this.#names.catalogue.casts.keys())
        if (type < FIRST_USER_OID) this.#follow({ type, isMade: false })
    // The list grows as it is read.
    for (const [lead, names] of this.findings.leads) {
      this.#names = names
      if ('change' in lead) this.#change(lead.change)
      else if ('read' in lead) this.#read(lead.read)
      else if ('routine' in lead) this.#routine(lead.routine)
      else if ('uses' in lead) this.#uses(lead.uses)
      else this.#type(lead.type, lead.isMade)
    }
    return this
  }

  #follow(lead: Lead): void {
    this.findings.follow(lead, this.#names)
  }

  #isNew(what: string): boolean {
    return this.#seen.size < this.#seen.add(`${this.#names.isExact} ${what}`).size
  }

  #call(oid: number): void {
    const routine = this.#names.catalogue.routines.get(oid)
    if (routine === undefined) this.findings.giveUp('it calls a temporary function')
    else this.#follow({ routine })
  }

  #read(relation: Relation): void {
    if (!this.#isNew(`read ${relation.oid}`)) return
    const { findings } = this
    for (const table of withDescendants(relation)) {
      const kind = table.isSystem ? 'a system catalogue' : KINDS[table.kind]
      if (kind !== undefined) findings.doNotCache(`${labelOf(table)} is ${kind}`)
      // A policy may depend on anything, such as a setting of the application's.
      if (table.hasRowSecurity) findings.doNotCache(`${labelOf(table)} has row-level security`)
      if (table.isUnlogged && this.#names.session.isStandby)
        findings.doNotCache(`${labelOf(table)} is unlogged`)
    }
    this.#uses(relation.policies)
    if (relation.kind === 'v') this.#uses(relation.query)
    for (const type of [relation.rowType, ...relation.columns.map(({ type }) => type)])
      if (type >= FIRST_USER_OID) this.#type(type, false)
  }

  #uses(uses: Uses): void {
    const { findings } = this
    for (const use of uses) {
      const [word, number] = use.split(' ')
      const oid = Number(number)
      if (word === ':relid') {
        const relation = this.#names.catalogue.relations.get(oid)
        if (relation === undefined) findings.doNotCache('it reads a temporary relation')
        else {
          if (relation.kind !== 'v') findings.underViews.add(relation)
          this.#follow({ read: relation })
        }
      } else if (word === ':commandType')
        findings.giveUp('it calls a function whose BEGIN ATOMIC body writes')
      else if (word === ':opfuncid' && oid < FIRST_USER_OID) continue
      else if (word?.endsWith('id')) this.#call(oid)
      else findings.doNotCache('a view or a function that it uses is not repeatable, as with CURRENT_DATE')
    }
  }

  /** A value of a type may be cast unseen, and one that is made passes the checks of its domains. */
  #type(oid: number, isMade: boolean): void {
    if (!this.#isNew(`type ${oid} ${isMade}`)) return
    const { types, casts } = this.#names.catalogue
    const { parts = [], checks = [] } = types.get(oid) ?? {}
    for (const routine of casts.get(oid) ?? []) this.#call(routine)
    if (isMade) this.#uses(checks)
    for (const part of parts) if (part >= FIRST_USER_OID) this.#type(part, isMade)
  }

  #routine(routine: Routine): void {
    const { findings } = this
    const { oid, name, own, volatility, language } = routine
    if (oid !== 0 ? !this.#isNew(`routine ${oid}`) : this.#seen.size === this.#seen.add(routine).size) return
    const behaviour = behaviourOf(routine)
    if (behaviour === 'repeatable') return
    if (own === null && name === 'set_config') noteSetting(findings, undefined)
    // A function of the user's is repeatable only if it says so, and its body bears that out.
    if (behaviour !== undefined || volatility !== 'i')
      findings.doNotCache(`it calls ${name}, whose result may vary`)
    if (behaviour === 'anything') findings.giveUp(`it calls ${name}, which runs a query`)
    if (behaviour !== undefined || own === null) return

    this.hasRunRoutine = findings.usesSession = true
    if (own.hasOwnPath) this.#names = this.#names.anywhere
    const names = this.#names
    this.#uses(own.uses)
    for (const type of own.types) this.#type(type, true)
    if (own.support !== null) {
      for (const support of own.support) if (support !== 0) this.#call(support)
      return
    }
    const body = bodyOf(routine)
    for (const type of body.types)
      for (const each of names.anywhere.types([type.replace(/^.*\.|["[\]]/g, '')])) this.#type(each.oid, true)
    for (const statement of body.statements)
      if (noteStatement(statement, findings, names, true)?.mentions.length)
        findings.doNotCache(`it calls ${name}, which reads a table`)
    if (own.uses.some((use) => use.startsWith(':relid')))
      findings.doNotCache(`it calls ${name}, which reads a table`)
    if (body.isComplete && whyUnreadable(own.source ?? '', names.session) === undefined) return
    findings.doNotCache(`it calls ${name}, whose body is not understood`)
    // The server lets only a volatile function write.
    if (volatility !== 'v') return
    findings.giveUp(`it runs ${name}, which is volatile, and whose body is not understood`)
    findings.isRemote ||= language !== 'sql' && language !== 'plpgsql'
  }

  #change(change: Change): void {
    const { findings } = this
    const { table, sets } = change
    findings.changes.push(change)
    // An update may move a row to another partition.
    const moves = change.operations.includes('update') && table.kind === 'p'
    const operations: readonly Operation[] = moves ? ['insert', 'update', 'delete'] : change.operations
    const stores = operations.includes('insert') || operations.includes('update')
    for (const member of withDescendants(table)) {
      const label = labelOf(member)
      // Rules and writes to views emit `*`.
      if (member.kind === 'v') findings.giveUp(`it writes to the view ${label}`)
      if (member.hasRules) findings.giveUp(`${label} has a rule`)
      if (member.isSystem) findings.giveUp(`${label} is a system catalogue`)
      if (member.kind === 'f') {
        findings.giveUp(`${label} is a foreign table`)
        findings.isRemote = true
      }
      this.#uses(member.policies)
      if (member.kind === 'm') this.#uses(member.query)
      if (stores) {
        this.#uses(member.checks)
        if (change.usesDefaults) this.#uses(member.defaults)
        for (const { type } of member.columns) if (type >= FIRST_USER_OID) this.#type(type, true)
      }
      for (const trigger of member.triggers) this.#trigger(trigger, change, operations)
      // An update also emits every generated column.
      if (operations.includes('update'))
        for (const column of table.columns) if (column.isGenerated) sets.add(column)
      for (const foreignKey of member.referencedBy) {
        const isSet =
          member !== table || [...sets].some(({ number }) => foreignKey.referenced.includes(number))
        if (operations.includes('delete')) this.#cascade(foreignKey, foreignKey.onDelete, 'delete')
        if (operations.includes('update') && isSet) this.#cascade(foreignKey, foreignKey.onUpdate, 'update')
      }
    }
  }

  /** A trigger counts under every `session_replication_role`, since a function may set that. */
  #trigger(trigger: Trigger, { table, sets, overrides }: Change, operations: readonly Operation[]): void {
    const fired = operations.filter((operation) => trigger.type & FIRES_ON[operation])
    if (fired.length === 0) return
    this.#uses(trigger.condition)
    this.#call(trigger.routine)
    if ((trigger.type & BEFORE_EACH_ROW) !== BEFORE_EACH_ROW) return
    for (const column of this.#columnsSetBy(trigger, table)) {
      if (fired.includes('insert')) overrides.add(column)
      if (fired.includes('update')) sets.add(column)
    }
  }

  /** A trigger that assigns to NEW sets just those columns. */
  #columnsSetBy(trigger: Trigger, { columns }: Relation): readonly Column[] {
    const routine = this.#names.catalogue.routines.get(trigger.routine)
    if (routine === undefined) return columns
    const [first] = Buffer.from(trigger.arguments, 'hex').toString().split('\0')
    const names = setsFirstArgument(routine) ? [first] : bodyOf(routine).sets
    return names === 'all' ? columns : columns.filter(({ name }) => names.includes(name))
  }

  /** Cascades emit each child's `T`, transitively. */
  #cascade({ child, columns }: ForeignKey, action: ForeignKey['onDelete'], cause: Operation): void {
    const table = this.#names.catalogue.relations.get(child)
    if (table === undefined || action === 'a' || action === 'r') return
    const operation = action === 'c' ? cause : 'update'
    const sets = table.columns.filter(({ number }) => columns.includes(number))
    if (this.#isNew(`${operation} ${child} ${columns}`))
      this.#follow({ change: wholeChange(table, [operation], sets) })
  }
}
