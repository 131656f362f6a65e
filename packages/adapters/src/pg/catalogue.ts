import type { Ask } from './values.js'

export type Catalogue = object

export async function readVersion(_ask: Ask): Promise<string> {
  return ''
}

export async function readCatalogue(_ask: Ask): Promise<Catalogue> {
  return {}
}
