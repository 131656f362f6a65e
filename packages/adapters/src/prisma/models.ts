export type DataModel = Readonly<
  Record<string, { readonly fields: readonly { name: string; kind: string; type: string }[] }>
>

/** Which models a query's arguments reach. Prisma fires no hook for those of an `include` or a nested write. */
export class Models {
  readonly #relations = new Map<string, Map<string, string>>()

  constructor(models: DataModel) {
    for (const [model, { fields }] of Object.entries(models)) {
      this.#relations.set(
        model,
        new Map(fields.filter(({ kind }) => kind === 'object').map(({ name, type }) => [name, type])),
      )
    }
  }

  get all(): string[] {
    return [...this.#relations.keys()]
  }

  read(model: string, args: unknown): string[] {
    return [...this.#walk(model, args, new Set([model]), () => {})]
  }

  /** A delete, or a change of `id`, may cascade, and the client does not say where to: so to every related model. */
  written(
    model: string,
    operation: string,
    args: { data?: unknown; create?: unknown; update?: unknown },
  ): string[] {
    const cascading = new Set(operation.startsWith('delete') ? [model] : [])
    const changes = {
      [operation.startsWith('update') ? 'update' : 'create']: args.data,
      upsert: { create: args.create, update: args.update },
    }
    const reached = this.#walk(model, changes, new Set([model]), (owner, name, value) => {
      const changesId =
        name.startsWith('update') && [value].flat().some((each) => 'id' in Object(Object(each).data ?? each))
      if (changesId || name.startsWith('delete')) cascading.add(owner)
    })
    for (const each of cascading)
      for (const related of this.#relations.get(each)?.values() ?? []) cascading.add(related)
    return [...new Set([...reached, ...cascading])]
  }

  #walk(
    model: string,
    node: unknown,
    found: Set<string>,
    visit: (model: string, name: string, value: unknown) => void,
  ): Set<string> {
    if (typeof node !== 'object' || node === null || ArrayBuffer.isView(node)) return found
    const relations = this.#relations.get(model)
    for (const [name, value] of Object.entries(node)) {
      if (name === '_count') for (const related of relations?.values() ?? []) found.add(related)
      const next = relations?.get(name) ?? model
      visit(model, name, value)
      this.#walk(next, value, found.add(next), visit)
    }
    return found
  }
}
