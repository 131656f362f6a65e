import type { Random } from '../../../testbed/src/chaos/random.js'
import type { Column, Statement, Table } from './model.js'

const PARAMETER = /«(.*?)»/g
/** Marks a statement whose order is total. */
export const ORDERED = '‹ordered›'

export function literal(value: unknown): string {
  return typeof value === 'string' ? `'${value.replaceAll("'", "''")}'` : String(value)
}

/** A parameter stays in the text, where it is used, until the statement is finished. */
export function parameter(value: unknown): string {
  return `«${JSON.stringify(value)}»`
}

/** Makes the parts of random statements. */
export class Writer {
  constructor(
    readonly random: Random,
    readonly isPostgres: boolean,
    readonly tables: readonly Table[],
    private readonly mayPrepare: boolean,
  ) {}

  pick<T>(...items: T[]): T {
    return this.random.pick(items)
  }

  /** Calls one of them. Those that are `false` are not for this database or table. */
  oneOf<T>(...makers: (false | undefined | (() => T))[]): T {
    return this.random.pick(makers.filter((maker) => typeof maker === 'function'))()
  }

  maybe(text: string, share = 0.5): string {
    return this.random.chance(share) ? text : ''
  }

  times<T>(least: number, most: number, make: (index: number) => T): T[] {
    return Array.from({ length: Math.floor(this.random.between(least, most + 1)) }, (_, index) => make(index))
  }

  table(): Table {
    return this.random.pick(this.tables)
  }

  column({ key, others }: Table): Column {
    return this.random.pick([...key, ...others])
  }

  /** The name of an integer column that every table has. */
  number(): string {
    return this.pick('price', 'stock')
  }

  /** A value, in its canonical form or not. */
  raw({ values, spellings }: Column): string | number {
    const value = this.random.pick(values)
    return spellings && this.random.chance(0.2) ? this.random.pick(spellings(String(value))) : value
  }

  /** A literal or a parameter, now and then inside an expression. */
  value(column: Column): string {
    const value = this.raw(column)
    if (typeof value === 'number' && this.random.chance(0.1))
      return this.pick(
        `${value}.0`,
        `(${value - 1} + 1)`,
        `0${value}`,
        `-(-${value})`,
        `${value}e0`,
        `abs(${value})`,
      )
    const text = this.random.chance(0.5) ? parameter(value) : literal(value)
    if (!this.isPostgres || this.random.chance(0.9)) return text
    return typeof value === 'number'
      ? this.pick(`${text}::${column.type}`, `${value}.4::int`)
      : `${text}::${column.type}`
  }

  /** `column` is one of a few values. */
  among(column: Column, prefix = ''): string {
    const name = prefix + column.name
    const list = () => this.times(1, 3, () => this.value(column)).join(', ')
    const array = () => parameter(this.times(0, 3, () => this.raw(column)))
    return this.oneOf(
      ...Array(4).fill(() => `${name} = ${this.value(column)}`),
      () => `${this.value(column)} = ${name}`,
      () => `${name} in (${list()})`,
      () => `${name} in (${list()}${this.maybe(', null', 0.3)})`,
      this.isPostgres && (() => `${name} = any(${array()})`),
      this.isPostgres && (() => `${name} = any(array[${list()}]::${column.type}[])`),
    )
  }

  pin({ key }: Table, prefix = ''): string {
    return key.map((column) => this.among(column, prefix)).join(' and ')
  }

  /** Names at most one row. */
  one({ key }: Table, prefix = ''): string {
    return key.map((column) => `${prefix}${column.name} = ${this.value(column)}`).join(' and ')
  }

  filter(table: Table, prefix = ''): string {
    const column = this.random.pick(table.others)
    const name = prefix + column.name
    const parents = [...table.key, ...table.others].filter((each) => each.name.endsWith('_id'))
    return this.oneOf(
      () => this.among(column, prefix),
      () => `${name} ${this.pick('<', '>=', '<>')} ${this.value(column)}`,
      () => `${prefix}${this.number()} ${this.pick('<', '>=')} ${this.pick(1, 2)}`,
      () => `${name} is ${this.maybe('not ', 0.8)}null`,
      ...Array(3).fill(parents.length > 0 && (() => this.among(this.random.pick(parents), prefix))),
    )
  }

  /** Conditions that name keys, and those that only seem to. */
  condition(table: Table, prefix = ''): string {
    const [pin, filter] = [() => this.pin(table, prefix), () => this.filter(table, prefix)]
    const id = this.random.pick(table.key)
    const name = prefix + id.name
    const lookalike = () =>
      this.oneOf(
        () => `(${pin()} or ${filter()})`,
        () => `(${filter()} or ${filter()})`,
        () => `not (${this.pick(pin, filter)()})`,
        () => `(${this.pick(pin, filter)()}) is not true`,
        () => `${name} not in (${this.value(id)}, ${this.value(id)})`,
        () => `${name} ${this.pick('<>', '>', '<=')} ${this.value(id)}`,
        () => this.among(id, prefix),
        id.type === 'int' && (() => `${name} in (${this.value(id)}, ${prefix}stock)`),
        id.type === 'int' && (() => `${name} = ${prefix}price + 1`),
        this.isPostgres && (() => `${name} <> all(${parameter([this.raw(id)])})`),
        this.isPostgres && (() => `${name} = all(${parameter([])})`),
        this.isPostgres && (() => `${name} is distinct from ${this.value(id)}`),
      )
    return this.oneOf(
      pin,
      pin,
      filter,
      filter,
      lookalike,
      () => `${this.pick(pin, filter)()} and ${filter()}`,
    )
  }

  /** Two tables, as `x` and `y`, with the names of columns that they can be joined on. */
  pair(x: Table = this.table()): [x: Table, y: Table, on: string] {
    const y = this.table()
    const reference = (child: Table, parent: Table) =>
      [...child.key, ...child.others].find(({ name }) => name === `${parent.name.slice(0, -1)}_id`)?.name
    const [up, down] = [reference(x, y), reference(y, x)]
    const on = this.oneOf(
      ...Array(3).fill(up !== undefined && (() => `x.${up} = y.id`)),
      ...Array(3).fill(down !== undefined && (() => `y.${down} = x.id`)),
      x.key[0].type === y.key[0].type && (() => 'x.id = y.id'),
      () => `x.${this.number()} = y.${this.number()}`,
    )
    return [x, y, on]
  }

  finish(text: string): Statement {
    const values: unknown[] = []
    // Several statements in one text can have no parameters.
    const isInline = text.includes(';')
    const sql = text.replace(ORDERED, '').replace(PARAMETER, (_, json) => {
      const value = JSON.parse(json)
      if (isInline) return literal(Array.isArray(value) ? `{${value.map((each) => `"${each}"`)}}` : value)
      values.push(value)
      return this.isPostgres ? `$${values.length}` : '?'
    })
    return {
      sql,
      ...(values.length > 0 && { values }),
      ...(text.includes(ORDERED) && { isOrdered: true }),
      ...(this.mayPrepare && values.length > 0 && this.random.chance(0.4) && { via: 'execute' }),
    }
  }
}
