import { registerMetrics } from '@tiercel/adapters/prometheus'
import Fastify, { type FastifyInstance } from 'fastify'
import pg from 'pg'
import { register } from 'prom-client'
import { createTiercel, OverloadError, overridesFromEnv, RedisUnavailableError, type Tiercel } from 'tiercel'

export interface Service {
  readonly app: FastifyInstance
  readonly db: pg.Pool
  readonly tiercel: Tiercel
}

export const BY_ID = {
  params: { type: 'object', properties: { id: { type: 'integer', minimum: 1, maximum: 2 ** 31 - 1 } } },
}
export type ById = { Params: { id: number } }

/** What every service has: a database, an instance, health, metrics and a graceful shutdown. */
export async function serve(addRoutes: (service: Service) => unknown): Promise<void> {
  const app = Fastify({ logger: { level: 'warn' } })
  const db = new pg.Pool({ connectionString: process.env.DATABASE_URL }).on('error', (error) =>
    app.log.warn(error),
  )
  const tiercel = createTiercel({
    redis: process.env.REDIS_URL,
    namespace: 'shop',
    overrides: overridesFromEnv(),
    logger: app.log,
  })
  registerMetrics(tiercel)

  // A degraded instance still serves, so this stays 200.
  app.get('/health', async () => tiercel.health())
  app.get('/stats', async () => tiercel.stats())
  app.get('/metrics', async (_request, reply) =>
    reply.type(register.contentType).send(await register.metrics()),
  )
  app.setErrorHandler((error, _request, reply) =>
    (error instanceof OverloadError || error instanceof RedisUnavailableError ? reply.code(503) : reply).send(
      error,
    ),
  )
  await addRoutes({ app, db, tiercel })

  // In this order: requests end, then their invalidations land, then the last flush may still use the database.
  const stop = async (): Promise<void> => {
    await app.close()
    await tiercel.close()
    await db.end()
  }
  let stopping: Promise<void> | undefined
  for (const event of ['SIGINT', 'SIGTERM', 'disconnect']) process.once(event, () => (stopping ??= stop()))
  const url = await app.listen({ host: '127.0.0.1', port: Number(process.env.PORT ?? 0) })
  process.send?.(url)
}
