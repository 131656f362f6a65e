/// <reference types="reflect-metadata" />
export { type ResponseContext, responseContext } from '../http/context.js'
export type { ResponseCacheOptions } from '../http/options.js'
export { Cached } from './cached.js'
export { CachedResponse } from './cached-response.js'
export { Invalidates } from './invalidates.js'
export { type CacheFactory, type Factory, TiercelModule } from './module.js'
export { type CacheName, cacheToken, InjectCache, InjectTiercel, TIERCEL } from './tokens.js'
export type { CacheDecorator, CachedOptions, InvalidatesOptions, Loaded } from './types.js'
