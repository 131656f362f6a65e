import { performance } from 'node:perf_hooks'
import { type RedisServer, startCluster, startPostgres, startRedis } from '@tiercel/testbed'
import { connect } from '../contenders.js'
import { Forked } from '../forked.js'
import { percentile, range, sum } from '../workload.js'
import type { Case, Place } from './case.js'
import { prepareDatabase } from './database.js'

/** The servers of a run, each started when a case first needs it. */
export class Servers implements AsyncDisposable {
  readonly #stops: (() => Promise<unknown>)[] = []
  readonly #standalone = this.#lazily(startRedis, async (redis) => redis[Symbol.asyncDispose]())
  readonly #cluster = this.#lazily(startCluster, (cluster) => cluster.stop())
  readonly #database = this.#lazily(
    async () => prepareDatabase(await startPostgres()),
    (postgres) => postgres.kill(),
  )
  readonly #relay = this.#lazily(
    async () => {
      const { host, port } = await this.#standalone()
      const relay = new Forked(new URL('relay.ts', import.meta.url), { host, port })
      return { relay, url: `redis://${host}:${await relay.ask()}` }
    },
    ({ relay }) => relay.end(),
  )

  async placeFor(entry: Case): Promise<Pick<Place, 'redis' | 'postgres'>> {
    if (entry.isOnCluster) return { redis: (await this.#nodesOf(entry)).map(({ port }) => port) }
    const { url } = await (entry.hasLatency ? this.#relay() : this.#standalone())
    return { redis: url, postgres: entry.needsDatabase ? (await this.#database()).url : undefined }
  }

  async delay(roundTripMs: number): Promise<void> {
    await (await this.#relay()).relay.ask(roundTripMs)
  }

  /** What a round trip really takes under that delay. */
  async roundTripMs(delayMs: number): Promise<number> {
    await this.delay(delayMs)
    const client = connect((await this.#relay()).url)
    const times: number[] = []
    for (const _ of range(25)) {
      const began = performance.now()
      await client.ping()
      times.push(performance.now() - began)
    }
    client.disconnect()
    await this.delay(0)
    return percentile(times, 0.5)
  }

  /** The user and system time of the case's Redis servers so far. */
  async cpuSeconds(entry: Case): Promise<number> {
    const infos = await Promise.all((await this.#nodesOf(entry)).map(({ client }) => client.info('cpu')))
    return sum(
      Array.from(infos.join('\n').matchAll(/^used_cpu_(?:sys|user):(\S+)/gm), ([, time]) => Number(time)),
    )
  }

  async reset(entry: Case): Promise<void> {
    if (entry.hasLatency) await this.delay(0)
    for (const { client } of await this.#nodesOf(entry)) await client.flushall()
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#stops.map((stop) => stop()))
  }

  async #nodesOf({ isOnCluster }: Case): Promise<readonly RedisServer[]> {
    return isOnCluster ? (await this.#cluster()).nodes : [await this.#standalone()]
  }

  #lazily<T>(start: () => Promise<T>, stop: (server: T) => Promise<unknown>): () => Promise<T> {
    let started: Promise<T> | undefined
    return () =>
      (started ??= start().then((server) => {
        this.#stops.push(() => stop(server))
        return server
      }))
  }
}
