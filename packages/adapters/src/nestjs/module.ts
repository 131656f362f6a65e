import type { DynamicModule, FactoryProvider, ModuleMetadata } from '@nestjs/common'
import { type AnyPolicy, createTiercel, type Tiercel, type TiercelOptions } from 'tiercel'
import { cacheToken, TIERCEL } from './tokens.js'

interface Definition {
  readonly name: string
  readonly policy: object
}

export interface Factory<T> extends Pick<ModuleMetadata, 'imports'>, Pick<FactoryProvider, 'inject'> {
  useFactory(...dependencies: never[]): T | Promise<T>
}

/** A cache whose loader or other options need providers. */
export interface CacheFactory extends Factory<AnyPolicy> {
  readonly cache: Definition
}

// biome-ignore lint/complexity/noStaticOnlyClass: Nest knows a module by its class
export class TiercelModule {
  /** Makes the instance, for the whole application. It is closed at shutdown, after the server has stopped. */
  static forRoot(options: TiercelOptions): DynamicModule {
    return TiercelModule.forRootAsync({ useFactory: () => options })
  }

  static forRootAsync({ imports = [], inject = [], useFactory }: Factory<TiercelOptions>): DynamicModule {
    const providers = [
      {
        provide: TIERCEL,
        inject,
        useFactory: async (...dependencies: never[]) => createTiercel(await useFactory(...dependencies)),
      },
      {
        provide: 'tiercel-shutdown',
        inject: [TIERCEL],
        useFactory: (tiercel: Tiercel) => ({ onApplicationShutdown: () => tiercel.close() }),
      },
    ]
    return { module: TiercelModule, global: true, imports, providers, exports: [TIERCEL] }
  }

  /** Provides caches to a module. Several modules may list one definition, and get one cache. */
  static forFeature(caches: readonly (Definition | CacheFactory)[]): DynamicModule {
    const factories = caches.map((given): Partial<CacheFactory> & Pick<CacheFactory, 'cache'> =>
      'cache' in given ? given : { cache: given },
    )
    const providers = factories.map(({ cache, inject = [], useFactory }) => ({
      provide: cacheToken(cache),
      inject: [TIERCEL, ...inject],
      useFactory: async (tiercel: Tiercel, ...dependencies: never[]) =>
        tiercel.cache(cache, (await useFactory?.(...dependencies)) as object),
    }))
    const imports = factories.flatMap((factory) => factory.imports ?? [])
    return { module: TiercelModule, imports, providers, exports: providers.map(({ provide }) => provide) }
  }
}
