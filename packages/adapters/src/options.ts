/** A misspelt `key` would silently give the default one. `types` gives each option's `typeof`, if it has just one. */
export function checkOptions(
  where: string,
  options: object,
  types: Record<string, string | undefined>,
): void {
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(types, name)) {
      throw new TypeError(
        `${where}: unknown option "${name}"; the options are ${Object.keys(types).join(', ')}`,
      )
    }
    const type = types[name]
    if (value !== undefined && type !== undefined && typeof value !== type) {
      throw new TypeError(`${where}: ${name} must be a ${type}`)
    }
  }
}
