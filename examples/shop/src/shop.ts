import { fork } from 'node:child_process'
import { once } from 'node:events'
import { type PostgresServer, startPostgres, startRedis } from '@tiercel/testbed'

export interface Shop {
  readonly catalogues: [string, string]
  readonly admin: string
  readonly postgres: PostgresServer
  /** Resolves to the services' exit statuses. */
  stop(): Promise<unknown[]>
}

const SCHEMA = `
  create table products (id serial primary key, name text not null, price int not null);
  create table stock (id int primary key, units int not null);
  create table views (id int primary key, count int not null, sequence bigint not null);
  create table sessions (token text primary key, name text not null, ends_at timestamptz not null);
  create table sellers (id serial primary key, name text not null, email text not null unique);
  insert into sellers (name, email) values ('Ann', 'ann@example.com');
  insert into products (name, price)
    select (array['Kettle', 'Teapot', 'Mug'])[1 + n % 3] || ' no. ' || n, 10 + n % 40 from generate_series(1, 500) n;
  insert into stock select id, 3 from products`

/** Starts PostgreSQL, Redis, two catalogue processes and the admin service. */
export async function startShop(variables: Record<string, string> = {}): Promise<Shop> {
  const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
  await postgres.query(SCHEMA)
  const env = { ...process.env, ...variables, DATABASE_URL: postgres.url, REDIS_URL: redis.url }
  const services = ['catalogue', 'catalogue', 'admin'].map((name) =>
    fork(new URL(`${name}.ts`, import.meta.url), { env, execArgv: ['--import', 'tsx'] }),
  )
  const exits = services.map(async (service) => (await once(service, 'exit'))[0])
  const failure = Promise.race(exits).then(() => Promise.reject(new Error('a service has exited')))
  const urls = await Promise.race([
    failure,
    Promise.all(services.map(async (service) => (await once(service, 'message'))[0])),
  ])
  return {
    catalogues: [urls[0], urls[1]],
    admin: urls[2],
    postgres,
    async stop() {
      for (const service of services) if (service.connected) service.disconnect()
      const statuses = await Promise.all(exits)
      await Promise.all([postgres.stop(), redis.stop()])
      return statuses
    },
  }
}
