import { WHERE } from '../sql/options.js'

export interface DriverModule {
  createConnection(options: unknown): object | Promise<object>
  readonly [name: string]: unknown
}

/** Of `marks`, a module of this driver exports all in one list, unless it is much older than `oldest`. */
export function checkModule(
  given: unknown,
  name: string,
  oldest: string,
  marks: readonly string[][],
): DriverModule {
  const driver = exportsOf(given)
  if (
    typeof driver.createConnection !== 'function' ||
    !marks.some((all) => all.every((mark) => mark in driver))
  )
    throw new TypeError(
      `${WHERE}: its first argument is the ${name} module itself, and not a pool or another driver; if it is, install ${name} ${oldest} or later`,
    )
  if ('explain' in driver)
    throw new TypeError(`${WHERE}: this module has a cache already; pass ${name} itself`)
  return driver
}

/** `import * as driver` has some exports only under `default`, and others only beside it. */
function exportsOf(given: unknown): DriverModule {
  return { ...Object(given).default, ...Object(given) }
}

export function withExports<Module extends object, Own>(given: Module, own: Own): Module & Own {
  const all = { ...exportsOf(given), ...given, ...own }
  return 'default' in given ? Object.assign(all, { default: all }) : all
}
