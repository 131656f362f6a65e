import { setTimeout as sleep } from 'node:timers/promises'
import { until } from '../process/until.js'
import type { Deployment } from '../topologies/deployment.js'
import { now } from './history.js'
import { KEYS, Member, type WorkerInput } from './members.js'
import type { Command } from './worker.js'

/** By then a killed instance is no longer waited for. */
const FORGOTTEN_AFTER = 4500

/** The instances of a run. */
export class Fleet implements AsyncDisposable {
  /** The members and the visitor. */
  readonly all: Member[]

  private constructor(
    /** They run throughout, and are started anew when they end. */
    readonly members: Member[],
    /** It runs only around a failover, and writes only when it is asked to. */
    readonly visitor: Member,
  ) {
    this.all = [...members, visitor]
  }

  static async on(
    deployment: Deployment,
    input: Pick<WorkerInput, 'seed' | 'folder' | 'module' | 'caches' | 'hasDerived' | 'readPause' | 'shop'>,
    beside: string = input.module,
  ): Promise<Fleet> {
    const member = async (index: number): Promise<Member> =>
      new Member(await deployment.relay(), {
        ...input,
        ...(index === 0 && { module: beside }),
        index,
        seed: input.seed + index,
      })
    return new Fleet(await Promise.all(KEYS.map(member)), await member(KEYS.length))
  }

  /** Asks every instance that is running. */
  ask(command: Command): Promise<unknown[]> {
    return Promise.all(this.all.filter(({ isRunning }) => isRunning).map((member) => member.ask(command)))
  }

  healthy(): Promise<void> {
    return until('every instance had recovered', async () => (await this.ask('isHealthy')).every(Boolean))
  }

  /** Waits until the last kill can no longer be the reason why a failover is cold. */
  forgetKills(): Promise<void> {
    const lastKill = Math.max(...this.all.map(({ killedAt }) => killedAt))
    return sleep(Math.max(0, lastKill + FORGOTTEN_AFTER - now()))
  }

  /** How many reads and writes have been recorded, at least. */
  async operations(): Promise<number> {
    const counts = await Promise.all(this.all.map((member) => member.operations()))
    return counts.reduce((sum, count) => sum + count)
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.all.flatMap((member) => [member.kill(), member.relay.stop()]))
  }
}
