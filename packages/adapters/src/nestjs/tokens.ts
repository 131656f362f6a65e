import { Inject } from '@nestjs/common'

/** A cache's name, or what `defineCache` returned. */
export type CacheName = string | { readonly name: string }

/** The token of the instance. */
export const TIERCEL = 'tiercel'

/** The token of a cache, for `overrideProvider` and `inject`. */
export function cacheToken(cache: CacheName): string {
  return `tiercel:${typeof cache === 'string' ? cache : cache.name}`
}

export function InjectCache(cache: CacheName): PropertyDecorator & ParameterDecorator {
  return Inject(cacheToken(cache))
}

export function InjectTiercel(): PropertyDecorator & ParameterDecorator {
  return Inject(TIERCEL)
}
