export { Cached, type CachedOptions, Invalidates, type InvalidatesOptions } from './decorators.js'
export { type CacheFactory, type Factory, TiercelModule } from './module.js'
export { type CacheName, cacheToken, InjectCache, InjectTiercel, TIERCEL } from './tokens.js'
