import { type ChildProcess, fork } from 'node:child_process'
import { once } from 'node:events'
import { Cluster, type NatMap, type RedisOptions } from 'ioredis'
import type { Address } from '../relay/link.js'
import type { RelayControls } from '../relay/relay.js'
import type { RedisTarget } from '../topologies/deployment.js'
import { type Failure, now } from './history.js'
import type { Command } from './worker.js'

export const MAX_STALENESS = 200
export const KEYS = [0, 1, 2]

export interface WorkerInput {
  readonly name: string
  readonly index: number
  readonly seed: number
  readonly folder: string
  /** What to import in place of `tiercel`. */
  readonly module: string
  readonly caches: readonly string[]
  /** Whether to use derived caches, and markers on tags and whole caches. Release 0.1.0 has neither. */
  readonly hasDerived: boolean
  readonly readPause: number
  /** Whether the write-behind cache's writer refuses a lower sequence. Without it, there is no such cache and no counter. */
  readonly shop: 'sequenced' | 'unsequenced' | undefined
  readonly redis?: string | RedisOptions
  readonly cluster?: { readonly seeds: Address[]; readonly natMap: NatMap | undefined }
}

const ANSWER_WITHIN = 30_000

/** One instance in a process of its own, behind a relay of its own. It is started anew when it is killed. */
export class Member {
  readonly relay: RelayControls & { redis: RedisTarget }
  readonly failures: Failure[] = []
  name = ''
  isRunning = false
  killedAt = -Infinity
  readonly #input: Omit<WorkerInput, 'name'>
  #child: ChildProcess | undefined
  #exited: Promise<unknown[]> = Promise.resolve([])
  #lives = 0
  #isWaiting = false
  /** What each life last said that it had recorded. */
  readonly #operations = new Map<string, number>()

  constructor(relay: Member['relay'], input: Omit<WorkerInput, 'name'>) {
    const { redis } = relay
    const seeds = (redis as unknown as { startupNodes: Address[] }).startupNodes
    this.relay = relay
    this.#input = {
      ...input,
      ...(redis instanceof Cluster ? { cluster: { seeds, natMap: redis.options.natMap } } : { redis }),
    }
  }

  /** Starts the process but not its instance, so that `start()` takes no time. */
  async spawn(): Promise<void> {
    this.name = `${'ABCDEFGH'[this.#input.index]}${++this.#lives}`
    const input = { ...this.#input, name: this.name, seed: this.#input.seed + 1000 * this.#lives }
    const child = fork(new URL('worker.js', import.meta.url), [JSON.stringify(input)], { execArgv: [] })
    this.#child = child
    this.#exited = once(child, 'exit')
    child.once('exit', (status) => status && this.#fail(`it exited with status ${status}`))
    await this.#answer()
    this.#isWaiting = true
  }

  async start(): Promise<void> {
    if (!this.#isWaiting) await this.spawn()
    this.#isWaiting = false
    this.#child?.send('start')
    await this.#answer()
    this.isRunning = true
  }

  /** How many reads and writes its lives have recorded, at least. */
  async operations(): Promise<number> {
    if (this.isRunning) this.#operations.set(this.name, (await this.ask('operations')) as number)
    return [...this.#operations.values()].reduce((sum, count) => sum + count, 0)
  }

  ask(command: Command): Promise<unknown> {
    this.#child?.send(command)
    return this.#answer()
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.#child?.kill(signal)
  }

  async kill(): Promise<void> {
    this.isRunning = false
    this.killedAt = now()
    this.#child?.kill('SIGKILL')
    await this.#exited
  }

  /** With its instance closed, nothing may keep the process alive. */
  async close(): Promise<void> {
    this.isRunning = false
    await this.ask('close')
    this.#child?.disconnect()
    const limit = setTimeout(() => {
      this.#fail('a handle was left after close()')
      this.#child?.kill('SIGKILL')
    }, 5000)
    await this.#exited
    clearTimeout(limit)
  }

  async #answer(): Promise<unknown> {
    const answer = once(this.#child as ChildProcess, 'message', {
      signal: AbortSignal.timeout(ANSWER_WITHIN),
    })
    const [message] = await Promise.race([answer, this.#exited]).catch(() => [])
    if (typeof message === 'object' && message !== null) return message.answer
    const ending = this.#child?.exitCode ?? this.#child?.signalCode ?? null
    throw new Error(`${this.name} has ${ending === null ? 'hung' : `ended with ${ending}`}`)
  }

  #fail(message: string): void {
    this.failures.push({ kind: 'failure', process: this.name, start: now(), end: now(), message })
  }
}
