import {
  type Catalogue,
  type Definition,
  find,
  isTransactional,
  type Relation,
  storesItsRows,
  tagOf,
} from './catalogue.js'
import { isBuiltIn } from './functions.js'
import { showsTriggers } from './grants.js'
import { quoted } from './listing.js'
import { hiddenView } from './reads.js'
import type { Event, Name, References } from './references.js'
import type { MysqlSession } from './session.js'

const EVENTS: readonly Event[] = ['insert', 'update', 'delete']
const WORDS = /[\w$\u0080-\uffff]+/g
const ODD_NAME = /[^\w$\u0080-\uffff]/

/** The tables that statements may change: directly, or through views, foreign keys, triggers and routines. */
export class Reach {
  readonly tags = new Set<string>()
  /** Why they may change any table. */
  reason: string | undefined
  /** Whether a change may outlast a rollback. */
  isLasting = false
  /** Whether they run a routine, which may change the session's settings. */
  runsRoutine = false
  mayHideTables = false
  readonly #written = new Map<Relation, Set<Event>>()
  readonly #followed = new Set<Definition>()
  readonly #left: (() => void)[] = []

  constructor(
    private readonly catalogue: Catalogue,
    private readonly session: MysqlSession,
  ) {}

  /** Every word that names a table, in any database, counts as a table that is written. */
  add(references: References): void {
    const { catalogue, session } = this
    const { names, events, tables } = references
    this.#run(references, session.schema)
    if (events.size > 0) {
      const isTemporary = ({ name }: Name): boolean => session.temporary.includes(name.toLowerCase())
      const unknown = tables.find((table) => !isTemporary(table) && !find(catalogue, table, true))
      if (unknown !== undefined) this.#giveUp(`it names ${quoted(unknown)}, which is not in the catalogue`)
      this.#writeNamed(names, events)
    }
    // A queue, since a chain of foreign keys can be longer than the stack.
    for (let step = this.#left.pop(); step !== undefined; step = this.#left.pop()) step()
  }

  #giveUp(reason: string): void {
    if (this.reason !== undefined) return
    this.reason = reason
    this.isLasting ||= [...this.catalogue.relations.values()].some((all) => !all.every(isTransactional))
  }

  #writeNamed(names: Iterable<string>, events: Iterable<Event>): void {
    for (const name of names)
      for (const relation of this.catalogue.relations.get(name) ?? [])
        for (const event of events) this.#write(relation, event)
  }

  #write(relation: Relation, event: Event): void {
    const events = this.#written.get(relation) ?? new Set()
    if (events.has(event)) return
    this.#written.set(relation, events.add(event))
    this.tags.add(tagOf(relation.name))
    this.isLasting ||= !isTransactional(relation)
    this.#left.push(() =>
      relation.view ? this.#writeView(relation, event) : this.#writeTable(relation, event),
    )
  }

  #writeView(relation: Relation, event: Event): void {
    const references = relation.view?.references
    if (references === undefined) this.#giveUp(hiddenView(relation))
    else if (references.tables.some((table) => !find(this.catalogue, table, true)))
      this.#giveUp(`the user cannot see every table of ${quoted(relation)}`)
    else
      this.#writeNamed(
        references.tables.map(({ name }) => name.toLowerCase()),
        [event],
      )
  }

  #writeTable(table: Relation, event: Event): void {
    const { schema, engine, triggers, cascades } = table
    if (!showsTriggers(this.session.grants, schema) || !showsTriggers(this.catalogue.grants, schema)) {
      const remedy = `GRANT TRIGGER, SHOW VIEW ON ${quoted({ schema: undefined, name: schema })}.*`
      this.#giveUp(`the user cannot see triggers; run ${remedy} for it, and reconnect`)
    }
    if (!storesItsRows(table) && engine !== 'sequence')
      this.#giveUp(`the engine of ${quoted(table)} is ${engine}`)
    for (const trigger of triggers)
      if (trigger.event.includes(event)) this.#follow(trigger.body, `a trigger of ${quoted(table)}`)
    for (const cascade of cascades) if (cascade.event === event) this.#write(cascade.child, cascade.becomes)
  }

  /** Follows the routines that a text calls, also in the views that it reads. */
  #run({ calls, tables }: References, here: string | undefined): void {
    const { catalogue } = this
    for (const call of calls) {
      const name = call.name.toLowerCase()
      const routines = catalogue.routines.get(name) ?? []
      const schema = (call.schema ?? here)?.toLowerCase()
      const isKnown =
        (call.schema === undefined && isBuiltIn(name)) ||
        routines.some((each) => each.schema.toLowerCase() === schema)
      if (!isKnown) this.#giveUp(`it calls ${quoted(call)}, which is not in the catalogue`)
      this.runsRoutine ||= !isKnown || routines.length > 0
      this.mayHideTables ||=
        !isKnown || routines.some(({ references }) => references?.words.has('temporary') ?? true)
      for (const routine of routines) this.#follow(routine, `the routine ${quoted(call)}`)
    }
    for (const { name } of tables) {
      for (const relation of catalogue.relations.get(name.toLowerCase()) ?? []) {
        const { view } = relation
        if (view === undefined || this.#followed.has(view)) continue
        this.#followed.add(view)
        if (view.references !== undefined) this.#run(view.references, view.schema)
        else if (catalogue.routines.size > 0) this.#giveUp(hiddenView(relation))
      }
    }
  }

  #follow(body: Definition, what: string): void {
    if (this.#followed.has(body)) return
    this.#followed.add(body)
    const { catalogue } = this
    const { references, schema } = body
    if (references === undefined) {
      const remedy =
        'make the user its definer, or grant it SHOW_ROUTINE (MySQL) or SELECT ON mysql.proc (MariaDB)'
      this.#giveUp(
        body.text ? `${what} was not understood` : `the user cannot see the body of ${what}; ${remedy}`,
      )
      return
    }
    this.#run(references, schema)
    // The server shows a body with the quotes in its strings unescaped, so what looks like a string may be code.
    const text = body.text.toLowerCase()
    const words = new Set(text.match(WORDS))
    for (const word of words)
      for (const routine of catalogue.routines.get(word) ?? []) this.#follow(routine, what)
    if (!EVENTS.some((event) => words.has(event)) && !/\breplace\b(?!\s*\()/.test(text)) return
    const isHidden = (table: Name): boolean =>
      !find(catalogue, { ...table, schema: table.schema ?? schema }, true)
    if (references.tables.some(isHidden)) this.#giveUp(`${what} names a table that is not in the catalogue`)
    const odd = [...catalogue.relations.keys()].filter((name) => ODD_NAME.test(name) && text.includes(name))
    this.#writeNamed([...words, ...odd, ...references.names], EVENTS)
  }
}
